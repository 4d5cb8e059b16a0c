//! `sconce plugin keygen`, `sign`, `verify` and `push`, which need no server.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use oci_client::RegistryOperation;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use sconce_sandbox::PluginFile;
use serde_json::{Value, json};

use super::keys::SigningKey;
use super::layout::{self, Artifact};
use super::repository::{RegistryArgs, Repository};
use super::{Source, TrustedKeys, attached, bundle, sha256, source};
use crate::cli::Connection;

/// The subcommands of `sconce plugin` that distribute one.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a pair of keys to sign plugins with
    Keygen {
        /// The private key goes to NAME.key, and the public one to NAME.pub
        name: PathBuf,
    },
    /// Sign a plugin's file, or a plugin in a registry
    Sign(SignArgs),
    /// Check a plugin's signatures, as a server that trusts these keys would
    Verify {
        #[command(flatten)]
        source: Source,
        /// A file of public keys
        #[arg(long, required = true, value_name = "FILE")]
        key: Vec<PathBuf>,
    },
    /// Put a plugin in an OCI registry, and print its pinned reference
    Push(PushArgs),
}

#[derive(clap::Args)]
pub struct SignArgs {
    /// A .wasm file, or such as registry.example/team/name@sha256:HEX
    #[arg(value_name = "FILE|REFERENCE")]
    place: PathBuf,

    /// The private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,

    /// Where a file's signature goes [default: FILE.sigstore.json]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    registry: RegistryArgs,
}

#[derive(clap::Args)]
pub struct PushArgs {
    /// Its .wasm file. Signatures in FILE.sigstore.json go with it
    file: PathBuf,

    /// Such as registry.example/team/name:1.0
    reference: String,

    /// Sign it with this private key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,

    #[command(flatten)]
    registry: RegistryArgs,
}

/// Runs the command.
pub fn run(command: &Command, output: &Connection) -> Result<()> {
    let (answer, text) = match command {
        Command::Keygen { name } => keygen(name)?,
        Command::Sign(args) => sign(args)?,
        Command::Verify { source, key } => verify(source, key)?,
        Command::Push(args) => push(args)?,
    };
    output.show(&answer, |_| text)
}

fn keygen(name: &Path) -> Result<(Value, String)> {
    let name = name.to_string_lossy();
    let name = name.strip_suffix(".key").unwrap_or(&name);
    let (private, public) = (format!("{name}.key"), format!("{name}.pub"));
    for path in [&private, &public] {
        ensure!(
            !Path::new(path).exists(),
            "{path} exists, and a key is never overwritten; choose another name"
        );
    }
    let key = SigningKey::generate()?;
    let create = |path: &str, mode: u32, text: String| {
        let mut options = OpenOptions::new();
        let file = options.write(true).create_new(true).mode(mode).open(path);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {path}"))
    };
    create(&private, 0o600, key.private_pem()?)?;
    create(&public, 0o644, key.public_pem())?;
    let fingerprint = key.public.fingerprint();
    let text = format!(
        "Keep {private} secret. A server trusts it with `--trusted-key {public}`.\n\
         Its fingerprint is {fingerprint}."
    );
    let answer =
        json!({ "private_key": private, "public_key": public, "fingerprint": fingerprint });
    Ok((answer, text))
}

fn sign(args: &SignArgs) -> Result<(Value, String)> {
    let (key, limits) = (SigningKey::read(&args.key)?, args.registry.limits());
    let (file, place) = match source::reference_in(&args.place)? {
        Some(reference) => {
            ensure!(
                args.output.is_none(),
                "--output is for a file; the registry keeps an artifact's signatures"
            );
            let repository = Repository::open(&reference, &args.registry, RegistryOperation::Push)?;
            let manifest = repository.named_manifest()?;
            let file = source::pull(&repository, &manifest, &limits)?;
            attached::sign(&repository, &manifest, &key)?;
            (file, repository.pinned(&manifest))
        }
        None => {
            let file = PluginFile::read(&args.place, &limits)?;
            let path = args.output.clone();
            let path = path.unwrap_or_else(|| bundle::path_beside(&args.place));
            let bundle = bundle::sign_file(&key, file.bytes())?;
            std::fs::write(&path, format!("{bundle}\n"))
                .with_context(|| format!("cannot write {}", path.display()))?;
            (file, path.display().to_string())
        }
    };
    let (name, version) = (&file.manifest.name, &file.manifest.version);
    let answer = json!({
        "name": name, "version": version, "digest": sha256(file.bytes()),
        "signed_by": key.public.fingerprint(), "signature": place,
    });
    Ok((answer, format!("Signed {name} {version} in {place}")))
}

fn verify(source: &Source, keys: &[PathBuf]) -> Result<(Value, String)> {
    let keys = TrustedKeys::read(keys)?;
    let plugin = source.fetch()?;
    let name = plugin.origin.clone().unwrap_or_else(|| source.name());
    let digest = sha256(&plugin.bytes);
    let signer = keys.signer(&digest, &plugin.signatures);
    let signer = signer.map_err(|fault| anyhow!("{name} {fault}"))?;
    let answer = json!({ "digest": digest, "origin": plugin.origin, "signed_by": signer });
    Ok((answer, format!("{name} is signed by the key {signer}.")))
}

fn push(args: &PushArgs) -> Result<(Value, String)> {
    let reference = source::reference(&args.reference)?;
    let tag = reference.tag().filter(|_| reference.digest().is_none());
    let tag = tag.context("push to a tag, and not to a digest; the push prints the digest")?;
    let key = args.key.as_deref().map(SigningKey::read).transpose()?;
    let file = PluginFile::read(&args.file, &args.registry.limits())?;
    let digest = sha256(file.bytes());

    let mut bundles = bundle::read_beside(&args.file)?;
    let count = bundles.len();
    bundles.retain(|each| {
        bundle::signature(each, None).is_ok_and(|each| each.signed_digest(&digest).is_some())
    });
    ensure!(
        bundles.len() == count || key.is_some(),
        "{} has changed since it was signed; sign it again, or delete {}",
        args.file.display(),
        bundle::path_beside(&args.file).display()
    );

    // The file's own time, so that one file has one digest under all of its tags.
    let created = args.file.metadata().and_then(|file| file.modified()).ok();
    let created = created.and_then(|time| Timestamp::try_from(time).ok());
    let created = Timestamp::from_second(created.unwrap_or_default().as_second())?;
    let Artifact { config, manifest } = Artifact::new(&file, created)?;

    let repository = Repository::open(&reference, &args.registry, RegistryOperation::Push)?;
    repository.put_blob(file.bytes())?;
    repository.put_blob(&config)?;
    let is_signed = key.is_some() || !bundles.is_empty();
    if is_signed {
        // The tag moves last, so that it never means a plugin whose signatures are still to come.
        repository.put_manifest(&layout::digest(&manifest), OCI_IMAGE_MEDIA_TYPE, &manifest)?;
    }
    for bundle in &bundles {
        attached::attach(&repository, &manifest, bundle)?;
    }
    if let Some(key) = &key {
        attached::sign(&repository, &manifest, key)?;
    }
    repository.put_manifest(tag, OCI_IMAGE_MEDIA_TYPE, &manifest)?;

    let pinned = repository.pinned(&manifest);
    let answer = json!({
        "name": file.manifest.name, "version": file.manifest.version, "digest": digest,
        "reference": reference.whole(), "pinned": pinned, "signed": is_signed,
    });
    Ok((answer, pinned))
}
