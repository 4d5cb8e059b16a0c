//! TLS, with a certificate that follows its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

/// A handshake reads the files again if the last reading is older than this.
const FRESH: Duration = Duration::from_secs(1);

/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 0x16;

const USE_HTTPS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\
    content-type: application/json\r\n\r\n\
    {\"error\":{\"code\":\"https_required\",\"message\":\"this port speaks TLS; use https://\"}}";

/// The flags for TLS.
#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsArgs {
    /// Serve HTTPS with this PEM certificate, followed by its chain. A renewed one is picked up
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key [default: the one in the certificate's file]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

/// The server's side of TLS.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

/// A connection, with or without TLS.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

impl Tls {
    /// `None` if the flags do not ask for TLS.
    pub fn new(args: TlsArgs) -> Result<Option<Self>> {
        let Some(chain) = args.tls_cert else {
            ensure!(args.tls_key.is_none(), "--tls-key needs --tls-cert");
            return Ok(None);
        };
        let key = args.tls_key.unwrap_or_else(|| chain.clone());
        let files = Files { chain, key };
        let certificate = Certificate {
            current: Mutex::new(Reading {
                key: files.read()?,
                at: Instant::now(),
                failed: false,
            }),
            files,
        };
        let mut config = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certificate));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Some(Self(Arc::new(config).into())))
    }

    /// Shakes hands. A client that speaks plain HTTP is told so in plain HTTP.
    pub async fn accept(&self, mut stream: TcpStream) -> io::Result<Box<dyn Socket>> {
        let mut first = [0];
        if stream.peek(&mut first).await? == 0 || first == [HANDSHAKE_RECORD] {
            return Ok(Box::new(self.0.accept(stream).await?));
        }
        stream.write_all(USE_HTTPS).await?;
        stream.shutdown().await?;
        // Closing with bytes unread would reset the connection before the client has the answer.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        Err(io::Error::other("the client does not speak TLS"))
    }
}

#[derive(Debug)]
struct Certificate {
    files: Files,
    current: Mutex<Reading>,
}

#[derive(Debug)]
struct Reading {
    key: Arc<CertifiedKey>,
    at: Instant,
    failed: bool,
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut current = self.current.lock();
        if current.at.elapsed() >= FRESH {
            let read = self.files.read();
            match &read {
                Ok(key) if key.cert != current.key.cert => {
                    tracing::info!("serving a new certificate");
                    current.key = key.clone();
                }
                // A renewal writes one file before the other.
                Err(cause) if !current.failed => {
                    tracing::warn!(cause = format!("{cause:#}"), "keeping the old certificate");
                }
                _ => {}
            }
            (current.at, current.failed) = (Instant::now(), read.is_err());
        }
        Some(current.key.clone())
    }
}

#[derive(Debug)]
struct Files {
    chain: PathBuf,
    key: PathBuf,
}

impl Files {
    fn read(&self) -> Result<Arc<CertifiedKey>> {
        let (chain_file, key_file) = (self.chain.display(), self.key.display());
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem(&self.chain)?).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.with_context(|| {
            format!("{chain_file} has no whole PEM certificate; check --tls-cert")
        })?;
        let key = PrivateKeyDer::from_pem_slice(&pem(&self.key)?).map_err(|_| {
            anyhow!("{key_file} has no PEM private key that is not encrypted; check --tls-key")
        })?;
        let key = CertifiedKey::from_der(chain, key, &default_provider());
        key.map(Arc::new).map_err(|cause| match cause {
            rustls::Error::InconsistentKeys(_) => anyhow!(
                "the key in {key_file} is not that of the first certificate in {chain_file}; \
                 put the server's own certificate first, and give its key"
            ),
            cause => anyhow!("cannot use {chain_file} with {key_file}: {cause}"),
        })
    }
}

fn pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes());
    Ok(text.unwrap_or(&bytes).to_vec())
}
