//! What a plugin may use. docs/limits.md lists these with the fixed ones.

use std::net::SocketAddr;
use std::time::Duration;

use crate::ImageHost;

const MIB: usize = 1 << 20;

/// The limits that an operator can set.
#[derive(Debug, Clone)]
pub struct Limits {
    /// The bytes in all of one instance's memories and tables. Stops a plugin that grows.
    pub memory_bytes: usize,
    /// How long one instance may compute. Waiting is free, and each token that the instance
    /// handles earns a little back. Stops a plugin that loops.
    pub cpu_time: Duration,
    /// How long a request may last. Stops a plugin that waits for ever.
    pub wall_time: Duration,
    /// The instances alive at once, over all requests. Bounds the memory of a crowd.
    pub instances: u32,
    /// The handles that one instance may hold. Stops a plugin that hoards host objects.
    pub handles: usize,
    /// The generations that one request may hold at once. Stops it from taking the whole queue.
    pub generations: usize,
    /// The bytes that a plugin may pass to the host in one call. Bounds the host's copies.
    pub call_bytes: usize,
    /// The bytes that one request's plugins may log. Stops a flood of the disk.
    pub log_bytes: usize,
    /// The bytes of one response, and of all that its formatters return. Stops an endless reply.
    pub response_bytes: usize,
    /// The size of a plugin's file. Bounds the time and memory that compiling it takes.
    pub module_bytes: usize,
    /// The part of one core that a tenant's plugins may use while other tenants generate, beyond
    /// what its tokens earn. Stops a tenant that keeps sending loops.
    pub tenant_cpu_share: f64,
    /// The memory of all of one tenant's instances. Stops a crowd of plugins that each grow.
    pub tenant_memory_bytes: usize,
    /// How long compiling one plugin may compute, over all its threads.
    pub compile_time: Duration,
    /// The memory that compiling one plugin may take.
    pub compile_memory_bytes: usize,
    /// The plugins that are compiled at once. The others wait.
    pub compilers: usize,
    /// The keys and values that one plugin may store for one tenant. Stops it filling the disk.
    pub storage_bytes: usize,
    /// The body of an outbound request, and of its reply.
    pub fetch_bytes: usize,
    /// How long an outbound request may last, with its redirects and its reply's body.
    pub fetch_time: Duration,
    /// A server that gets every granted outbound request, in the place of its own host, with the
    /// URL in [`STAND_IN_URL`](crate::STAND_IN_URL). Keeps a plugin under test off the network.
    pub outbound_stand_in: Option<SocketAddr>,
    /// The images in one request, and in one prompt. Bounds the decoding that it can ask for.
    pub images: usize,
    /// The size of an image's file.
    pub image_bytes: usize,
    /// An image's pixels. Stops a small file that decodes to gigabytes.
    pub image_pixels: u64,
    /// Where an image's URL may lead. Stops a client from making the server call any address.
    pub image_hosts: Vec<ImageHost>,
    /// How long fetching an image may last, with its redirects.
    pub image_fetch_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            memory_bytes: 256 * MIB,
            cpu_time: Duration::from_secs(5),
            wall_time: Duration::from_secs(3600),
            instances: 6144,
            handles: 1024,
            generations: 128,
            call_bytes: 64 * MIB,
            log_bytes: 64 << 10,
            response_bytes: 256 * MIB,
            module_bytes: 64 * MIB,
            tenant_cpu_share: 0.05 * cores.div_ceil(2) as f64,
            tenant_memory_bytes: 4096 * MIB,
            compile_time: Duration::from_secs(120),
            compile_memory_bytes: 2048 * MIB,
            compilers: 2,
            storage_bytes: 256 * MIB,
            fetch_bytes: 64 * MIB,
            fetch_time: Duration::from_secs(120),
            outbound_stand_in: None,
            images: 128,
            image_bytes: 32 * MIB,
            image_pixels: 70_000_000,
            image_hosts: Vec::new(),
            image_fetch_time: Duration::from_secs(30),
        }
    }
}
