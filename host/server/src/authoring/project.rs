//! A folder with a `plugin.json`.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use sconce_sandbox::Manifest;

use super::language::{self, Language};
use super::other::OTHER;

/// The file that makes a folder a project.
pub const MANIFEST_FILE: &str = "plugin.json";

/// A plugin's sources.
pub struct Project {
    /// Its real path.
    pub dir: PathBuf,
    /// What its `plugin.json` says.
    pub manifest: Manifest,
    /// That file as it is, with the keys that this version does not know.
    pub manifest_json: Vec<u8>,
    /// `other` if it has no language's marker.
    pub language: &'static Language,
}

impl Project {
    /// Reads the manifest, and tells the language.
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = Self::locate(dir)?;
        let path = dir.join(MANIFEST_FILE);
        let manifest_json =
            fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let manifest = Manifest::parse(&manifest_json)
            .map_err(|fault| anyhow!("{} is wrong: {fault}", path.display()))?;
        let mut languages = language::ALL.iter().copied();
        let language = languages.find(|language| dir.join(language.marker).is_file());
        Ok(Self {
            language: language.unwrap_or(&OTHER),
            dir,
            manifest,
            manifest_json,
        })
    }

    /// The real path of the project that `dir` is. For `.` it may be a folder above.
    pub fn locate(dir: &Path) -> Result<PathBuf> {
        let real = match dir.canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("there is no folder {}", dir.display())
            }
            real => real.with_context(|| format!("cannot read {}", dir.display()))?,
        };
        let levels = if dir == Path::new(".") { usize::MAX } else { 1 };
        let mut folders = real.ancestors().take(levels);
        let found = folders.find(|folder| folder.join(MANIFEST_FILE).is_file());
        found.map(Path::to_owned).with_context(|| {
            format!(
                "{} is not a folder with a {MANIFEST_FILE}; name a plugin's project, or make one \
                 with `sconce plugin new`",
                real.display()
            )
        })
    }

    /// Where it has the WIT and its language's SDK.
    pub fn kit(&self) -> PathBuf {
        self.dir.join(".sconce")
    }

    /// The file that it builds to.
    pub fn output(&self) -> PathBuf {
        self.dir.join(format!("{}.wasm", self.manifest.name))
    }
}
