//! Plugins that are not built in, as the bytes of their files.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;

use super::{plugins, repository, toolchain};

const PACKAGES: [&str; 12] = [
    "example-ask-api",
    "example-best-of-api",
    "example-cascade-api",
    "example-no-repeat",
    "example-plain-template",
    "example-remember-api",
    "example-tool-loop-api",
    "faulty-api",
    "faulty-formatter",
    "faulty-sampler",
    "faulty-stamp",
    "faulty-template",
];

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let target_dir = Path::new(env!("SCONCE_PLUGIN_TARGET_DIR"));
    toolchain::find(|news| eprintln!("{news}"))
        .and_then(|rustc| plugins::build(&rustc, &repository("plugins"), target_dir, &PACKAGES))
        .unwrap_or_else(|failure| panic!("{failure}"))
});

/// The file of one of [`PACKAGES`].
pub fn plugin(package: &str) -> Vec<u8> {
    std::fs::read(BUILT.join(plugins::file_name(package))).unwrap()
}

/// A core module with another manifest in place of its own.
pub fn with_manifest(module: &[u8], manifest: &Value) -> Vec<u8> {
    const NAME: &[u8] = b"\x0fsconce-manifest";
    // The old section is renamed, since removing it would mean parsing the file.
    let at = module
        .windows(NAME.len())
        .rposition(|window| window == NAME)
        .unwrap();
    let mut module = module.to_vec();
    module[at + 1] = b'_';

    let section = [NAME, manifest.to_string().as_bytes()].concat();
    // The id of a custom section, then its size in two bytes of LEB128.
    assert!(section.len() < 1 << 14);
    module.extend([0, section.len() as u8 | 0x80, (section.len() >> 7) as u8]);
    module.extend(section);
    module
}
