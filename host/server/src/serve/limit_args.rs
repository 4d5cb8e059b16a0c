//! The flags for the limits in docs/limits.md.

use bytesize::ByteSize;
use humantime::Duration;
use sconce_sandbox::{ImageHost, Limits};

use crate::http::{HttpLimits, affordable_connections};
use crate::model_args::{bytes, positive};

/// The limits on clients and on plugins.
#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Open connections; the next one waits, or takes the place of an idle one
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = positive())]
    max_connections: usize,

    /// The size of a request's body
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize::mib(16))]
    max_body: ByteSize,

    /// How long a client may take to send a request's headers, or pause in its body
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    read_timeout: Duration,

    /// How long a client may leave a response unread
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    write_timeout: Duration,

    /// How long a request may last
    #[arg(long, value_name = "TIME", value_parser = time)]
    #[arg(default_value_t = Limits::default().wall_time.into())]
    request_timeout: Duration,

    /// After SIGTERM, how long to go on serving while /ready fails, so that a load balancer notices
    #[arg(long, value_name = "TIME", default_value = "0s")]
    drain_delay: Duration,

    /// How long running requests get to finish when the server is told to stop
    #[arg(long, value_name = "TIME", default_value = "30s")]
    shutdown_timeout: Duration,

    /// The size of a response
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().response_bytes))]
    max_response: ByteSize,

    /// The images in one request
    #[arg(long, value_name = "N", default_value_t = Limits::default().images)]
    max_images: usize,

    /// The size of an image's file
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().image_bytes))]
    max_image_size: ByteSize,

    /// An image's width times its height
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    #[arg(default_value_t = Limits::default().image_pixels)]
    max_image_pixels: u64,

    /// Fetch images from this host on the internet, such as `https://cdn.example.com`. Without
    /// one, only `data:` URLs are taken
    #[arg(long, value_name = "ORIGIN", value_parser = ImageHost::public)]
    image_host: Vec<ImageHost>,

    /// As --image-host, for a host that may have a private address
    #[arg(long, value_name = "ORIGIN", value_parser = ImageHost::private)]
    private_image_host: Vec<ImageHost>,

    /// How long fetching an image may last
    #[arg(long, value_name = "TIME", value_parser = time)]
    #[arg(default_value_t = Limits::default().image_fetch_time.into())]
    image_fetch_time: Duration,

    /// The memory of one plugin instance
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().memory_bytes))]
    plugin_memory: ByteSize,

    /// How long one plugin instance may compute, beyond what its tokens earn
    #[arg(long, value_name = "TIME", value_parser = time)]
    #[arg(default_value_t = Limits::default().cpu_time.into())]
    plugin_cpu: Duration,

    /// Plugin instances alive at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16_384))]
    #[arg(default_value_t = Limits::default().instances)]
    plugin_instances: u32,

    /// The handles that one plugin instance may hold
    #[arg(long, value_name = "N", value_parser = positive())]
    #[arg(default_value_t = Limits::default().handles)]
    plugin_handles: usize,

    /// The generations that one request may hold at once
    #[arg(long, value_name = "N", value_parser = positive())]
    #[arg(default_value_t = Limits::default().generations)]
    plugin_generations: usize,

    /// What a plugin may pass to the host in one call
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().call_bytes))]
    plugin_call_size: ByteSize,

    /// What one request's plugins may log
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().log_bytes))]
    plugin_log_size: ByteSize,

    /// The size of a plugin's file
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().module_bytes))]
    plugin_file_size: ByteSize,

    /// What one plugin may keep in key-value storage for one tenant
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().storage_bytes))]
    plugin_storage: ByteSize,

    /// The body of a plugin's outbound request, and of its reply
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().fetch_bytes))]
    plugin_fetch_size: ByteSize,

    /// How long a plugin's outbound request may last
    #[arg(long, value_name = "TIME", value_parser = time)]
    #[arg(default_value_t = Limits::default().fetch_time.into())]
    plugin_fetch_time: Duration,

    /// For `plugin test`: send every outbound request to this server instead
    #[arg(long, hide = true)]
    outbound_stand_in: Option<std::net::SocketAddr>,

    /// How much of one core a tenant's plugins may use while other tenants generate, beyond what
    /// its tokens earn
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    #[arg(default_value_t = (Limits::default().tenant_cpu_share * 100.0).round() as u32)]
    tenant_cpu: u32,

    /// The memory of all of one tenant's plugin instances
    #[arg(long, value_name = "SIZE", default_value_t = size(Limits::default().tenant_memory_bytes))]
    tenant_memory: ByteSize,

    /// How long compiling one plugin may compute
    #[arg(long, value_name = "TIME", value_parser = time)]
    #[arg(default_value_t = Limits::default().compile_time.into())]
    compile_time: Duration,

    /// The memory for compiling one plugin
    #[arg(long, value_name = "SIZE")]
    #[arg(default_value_t = size(Limits::default().compile_memory_bytes))]
    compile_memory: ByteSize,

    /// Plugins compiled at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    #[arg(default_value_t = Limits::default().compilers as u16)]
    compilers: u16,
}

impl LimitArgs {
    /// The limits on plugins.
    pub fn sandbox(&self) -> Limits {
        Limits {
            memory_bytes: bytes(self.plugin_memory),
            cpu_time: *self.plugin_cpu,
            wall_time: *self.request_timeout,
            instances: self.plugin_instances,
            handles: self.plugin_handles,
            generations: self.plugin_generations,
            call_bytes: bytes(self.plugin_call_size),
            log_bytes: bytes(self.plugin_log_size),
            response_bytes: bytes(self.max_response),
            module_bytes: bytes(self.plugin_file_size),
            tenant_cpu_share: f64::from(self.tenant_cpu) / 100.0,
            tenant_memory_bytes: bytes(self.tenant_memory),
            compile_time: *self.compile_time,
            compile_memory_bytes: bytes(self.compile_memory),
            compilers: self.compilers.into(),
            storage_bytes: bytes(self.plugin_storage),
            fetch_bytes: bytes(self.plugin_fetch_size),
            fetch_time: *self.plugin_fetch_time,
            outbound_stand_in: self.outbound_stand_in,
            images: self.max_images,
            image_bytes: bytes(self.max_image_size),
            image_pixels: self.max_image_pixels,
            image_hosts: [&self.image_host[..], &self.private_image_host].concat(),
            image_fetch_time: *self.image_fetch_time,
        }
    }

    /// The limits on clients, as far as the system allows them.
    pub fn http(&self) -> HttpLimits {
        HttpLimits {
            connections: affordable_connections(self.max_connections),
            body_bytes: bytes(self.max_body),
            read_time: *self.read_timeout,
            write_time: *self.write_timeout,
            drain_time: *self.drain_delay,
            shutdown_time: *self.shutdown_timeout,
        }
    }
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

/// Zero would fail every request, and too long a time overflows the clock.
fn time(text: &str) -> Result<Duration, String> {
    const YEAR_SECONDS: u64 = 366 * 24 * 3600;
    let time = text
        .parse::<Duration>()
        .map_err(|error| error.to_string())?;
    if time.is_zero() || time.as_secs() > YEAR_SECONDS {
        return Err("it must be more than zero and at most a year".to_owned());
    }
    Ok(time)
}
