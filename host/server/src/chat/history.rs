//! The lines that were typed in earlier chats, for the arrow keys. They are a convenience, so a
//! fault here stops nothing.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::read_text;

/// How many are kept.
pub const MAX_LINES: usize = 1000;

/// A longer one was pasted, and not typed.
const MAX_LINE_BYTES: usize = 16 << 10;

/// A file with one JSON string on each line, since what was typed may have several.
pub struct History(PathBuf);

impl History {
    pub fn find() -> Option<Self> {
        let folder = dirs::state_dir().or_else(dirs::cache_dir)?.join("sconce");
        fs::create_dir_all(&folder).ok()?;
        Some(Self(folder.join("chat-history")))
    }

    /// The oldest first. Drops from the file those that are too old.
    pub fn read(&self) -> Vec<String> {
        let text = File::open(&self.0)
            .ok()
            .and_then(|file| read_text(file).ok());
        let text = text.unwrap_or_default();
        let all = Vec::from_iter(text.lines());
        let kept = &all[all.len().saturating_sub(MAX_LINES)..];
        if kept.len() < all.len() {
            let _ = fs::write(&self.0, kept.join("\n") + "\n");
        }
        let parse = |line: &&str| serde_json::from_str(line).ok();
        kept.iter().filter_map(parse).collect()
    }

    pub fn add(&self, line: &str) {
        if line.len() <= MAX_LINE_BYTES {
            let _ = append(&self.0, &format!("{}\n", json!(line)));
        }
    }
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    let mut options = OpenOptions::new();
    let mut file = options.append(true).create(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())
}
