//! One repository of a registry: its manifests and blobs, within limits of size and time.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use futures::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{DigestError, OciDistributionError as Error};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, ImageIndexEntry,
    OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor,
};
use oci_client::{Client, Reference, RegistryOperation};
use reqwest::header::HeaderValue;
use sconce_sandbox::Limits;
use tokio::runtime::Runtime;

use super::failure::{self, TOO_SLOW};
use super::layout;
use super::login::Login;
use crate::cli::printable;

/// What the distribution specification has every registry take.
const MAX_MANIFEST_BYTES: usize = 4 << 20;

/// A transfer gets a second more for each of these.
const SLOWEST_BYTES_PER_SECOND: usize = 32 << 10;

/// Images and indexes are asked for too, so that an error can say what was found.
const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_MEDIA_TYPE,
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];

/// The flags of every command that may reach a registry.
#[derive(clap::Args)]
pub struct RegistryArgs {
    /// Use HTTP, and not HTTPS. A registry on this machine needs no flag for that
    #[arg(long, help_heading = "Registry")]
    plain_http: bool,

    /// How long the registry may take to answer. A transfer gets more, by its size
    #[arg(
        long,
        value_name = "TIME",
        default_value = "30s",
        help_heading = "Registry"
    )]
    timeout: humantime::Duration,

    /// The largest plugin to transfer or sign
    #[arg(long, value_name = "SIZE", help_heading = "Registry")]
    #[arg(default_value_t = ByteSize(Limits::default().module_bytes as u64))]
    max_size: ByteSize,
}

impl RegistryArgs {
    /// What a plugin's file is read with.
    pub fn limits(&self) -> Limits {
        Limits {
            module_bytes: crate::model_args::bytes(self.max_size),
            ..Limits::default()
        }
    }
}

/// A connection to the repository that a reference is in.
pub struct Repository {
    client: Client,
    runtime: Runtime,
    reference: Reference,
    login: Login,
    patience: Duration,
}

impl Repository {
    /// Connects, and logs in if the registry asks for that.
    pub fn open(reference: &Reference, args: &RegistryArgs, to: RegistryOperation) -> Result<Self> {
        let (registry, patience) = (reference.registry(), args.timeout.into());
        let client = |is_plain| {
            let client = Client::try_from(config(registry, is_plain, patience, to));
            client.context("cannot make an HTTP client; install the system's CA certificates")
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut this = Self {
            client: client(args.plain_http)?,
            reference: reference.clone(),
            login: Login::find(registry),
            runtime,
            patience,
        };
        let is_greeted = this.call(0, async {
            match this.client.auth(reference, &this.login.auth, to).await {
                Err(error) if is_loopback(registry) && failure::is_not_tls(&error) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        })?;
        if !is_greeted {
            this.client = client(true)?;
            this.call(0, this.client.auth(reference, &this.login.auth, to))?;
        }
        Ok(this)
    }

    /// The reference that means this manifest for ever.
    pub fn pinned(&self, manifest: &[u8]) -> String {
        self.at(&layout::digest(manifest)).whole()
    }

    /// The manifest that the reference means. If that has a digest, its tag has no say.
    pub fn named_manifest(&self) -> Result<Vec<u8>> {
        let reference = &self.reference;
        let name = reference.digest().or(reference.tag()).unwrap_or_default();
        self.manifest(name)?.with_context(|| {
            let (registry, repository) = (reference.registry(), reference.repository());
            let kind = reference.digest().map_or("tag", |_| "digest");
            format!("the registry {registry} has no {kind} `{name}` in {repository}; check both")
        })
    }

    /// The manifest of a tag or a digest, if there is one.
    pub fn manifest(&self, name: &str) -> Result<Option<Vec<u8>>> {
        if name.contains(':') {
            check_digest(name)?;
        }
        let (at, auth) = (self.at(name), &self.login.auth);
        let found = self.call(0, async {
            match self
                .client
                .pull_manifest_raw(&at, auth, &MANIFEST_TYPES)
                .await
            {
                Err(error) if failure::status(&error) == Some(404) => Ok(None),
                outcome => outcome.map(|(bytes, _)| Some(bytes.to_vec())),
            }
        })?;
        ensure!(
            found.as_ref().map_or(0, Vec::len) <= MAX_MANIFEST_BYTES,
            "the manifest of {at} is over the limit of {MAX_MANIFEST_BYTES} bytes"
        );
        Ok(found)
    }

    /// What the registry lists as attached to a digest, if it answers that question.
    pub fn referrers(&self, digest: &str) -> Result<Option<Vec<ImageIndexEntry>>> {
        self.call(0, async {
            match self.client.pull_referrers(&self.at(digest), None).await {
                Err(error) if matches!(failure::status(&error), Some(400..429 | 501)) => Ok(None),
                outcome => outcome.map(|index| Some(index.manifests)),
            }
        })
    }

    /// The bytes that have a layer's digest. Check its size first: no more than that is read.
    pub fn blob(&self, layer: &OciDescriptor) -> Result<Vec<u8>> {
        let (digest, size) = (layer.digest.as_str(), layer.size.max(0) as usize);
        check_digest(digest)?;
        let bytes = self.call(size, async {
            // By its digest alone, so that the manifest cannot send us to other addresses.
            let mut stream = self
                .client
                .pull_blob_stream(&self.reference, digest)
                .await?;
            let mut bytes = Vec::new();
            while bytes.len() <= size
                && let Some(piece) = stream.try_next().await.map_err(unwrap_io)?
            {
                bytes.extend_from_slice(&piece);
            }
            Ok(bytes)
        })?;
        ensure!(
            bytes.len() == size,
            "the registry's blob {digest} does not have the {size} bytes that its manifest gives"
        );
        Ok(bytes)
    }

    pub fn put_blob(&self, bytes: &[u8]) -> Result<()> {
        let (at, digest) = (&self.reference, layout::digest(bytes));
        self.call(bytes.len(), async {
            // If it cannot say, the upload will meet the same fault, and word it better.
            if !self.client.blob_exists(at, &digest).await.unwrap_or(false) {
                self.client.push_blob(at, bytes.to_vec(), &digest).await?;
            }
            Ok(())
        })
    }

    /// Stores a manifest under a tag, or under its digest.
    pub fn put_manifest(&self, name: &str, media_type: &'static str, bytes: &[u8]) -> Result<()> {
        // A digest goes as a tag too: the URL is the same, and the client would otherwise panic if
        // the registry left out the `Location` header.
        let (registry, repository) = (self.reference.registry(), self.reference.repository());
        let at = Reference::with_tag(registry.into(), repository.into(), name.into());
        let media_type = HeaderValue::from_static(media_type);
        let pushing = self
            .client
            .push_manifest_raw(&at, bytes.to_vec(), media_type);
        self.call(bytes.len(), pushing).map(drop)
    }

    fn at(&self, name: &str) -> Reference {
        let (registry, repository) = (self.reference.registry(), self.reference.repository());
        match name.contains(':') {
            true => Reference::with_digest(registry.into(), repository.into(), name.into()),
            false => Reference::with_tag(registry.into(), repository.into(), name.into()),
        }
    }

    /// Waits for work that transfers so many bytes.
    fn call<T>(&self, bytes: usize, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let transfer = Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64);
        let timed =
            async { tokio::time::timeout(self.patience.saturating_add(transfer), work).await };
        let cause = match self.runtime.block_on(timed) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => failure::explain(error, &self.login),
            Err(_) => TOO_SLOW.to_owned(),
        };
        let (registry, repository) = (self.reference.registry(), self.reference.repository());
        Err(anyhow!(
            "cannot use {repository} in the registry {registry}: {cause}"
        ))
    }
}

fn config(
    registry: &str,
    is_plain: bool,
    patience: Duration,
    to: RegistryOperation,
) -> ClientConfig {
    let mut config = ClientConfig {
        protocol: match is_plain {
            true => ClientProtocol::Http,
            false => ClientProtocol::Https,
        },
        // Registries differ on the sizes that chunks may have.
        use_monolithic_push: true,
        // It would count an upload as silence.
        read_timeout: matches!(to, RegistryOperation::Pull).then_some(patience),
        user_agent: concat!("sconce/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    if is_loopback(registry) {
        // The one way to have the client ignore the environment's proxy: another, for no host.
        config.http_proxy = Some(format!("http://{registry}"));
        config.no_proxy = Some("*,0.0.0.0/0,::/0".to_owned());
    }
    config
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.split(':').next().unwrap_or_default();
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A manifest's digests become parts of URLs.
fn check_digest(digest: &str) -> Result<()> {
    let hex = digest.strip_prefix("sha256:").unwrap_or_default();
    ensure!(
        hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()),
        "expected a digest of the form sha256:HEX, found {}",
        printable(&String::from_iter(digest.chars().take(100)))
    );
    Ok(())
}

/// A blob's stream wraps the errors that other calls return as they are.
fn unwrap_io(error: std::io::Error) -> Error {
    match error.downcast::<DigestError>() {
        Ok(error) => error.into(),
        Err(error) => error
            .downcast::<reqwest::Error>()
            .map_or_else(Error::from, Error::from),
    }
}
