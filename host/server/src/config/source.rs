//! The config file's text, and places in it.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use toml::de::DeTable;

const MAX_BYTES: u64 = 4 << 20;

/// A config file that has been read.
pub struct Source {
    path: PathBuf,
    /// Absolute. Relative paths in the file start here.
    folder: PathBuf,
    text: String,
    /// The offset at which each line but the first begins.
    line_starts: Vec<usize>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the config file {}", path.display()))?;
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "{} is over the limit of {MAX_BYTES} bytes for a config file",
            path.display()
        );
        Self::new(path, &bytes)
    }

    pub fn new(path: &Path, bytes: &[u8]) -> Result<Self> {
        let text = decode(bytes).map_err(|line| {
            let path = path.display();
            anyhow!("{path}:{line}: this line is not UTF-8; save the file as UTF-8")
        })?;
        let mut folder = std::path::absolute(path)?;
        folder.pop();
        Ok(Self {
            path: path.to_owned(),
            folder,
            line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect(),
            text,
        })
    }

    pub fn parse(&self) -> Result<DeTable<'_>> {
        let document = DeTable::parse(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let mut fault = format!("this is not TOML: {}", error.message());
            if let Some(odd) = self.lookalike_near(offset) {
                let code = u32::from(odd);
                fault +=
                    &format!("; the line has U+{code:04X} where a plain space or quote may belong");
            }
            self.error(offset, fault)
        })?;
        Ok(document.into_inner())
    }

    /// What a web page or a word processor puts for a space or a quote, on the line of `offset`.
    fn lookalike_near(&self, offset: usize) -> Option<char> {
        let line = self.text.lines().nth(self.line(offset) - 1)?;
        let is_odd = |c: &char| !c.is_ascii() && (c.is_whitespace() || "‘’“”\u{200b}".contains(*c));
        line.chars().find(is_odd)
    }

    fn line(&self, offset: usize) -> usize {
        1 + self.line_starts.partition_point(|&start| start <= offset)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Such as `sconce.toml:12`.
    pub fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), self.line(offset))
    }

    /// A mistake at an offset in the text.
    pub fn error(&self, offset: usize, fault: impl Display) -> Error {
        // A key or a value that the fault quotes may hold a line break.
        let fault = fault.to_string().replace(char::is_control, " ");
        anyhow!("{}: {fault}", self.place(offset))
    }
}

/// The text with no byte order mark and with plain line ends, or the first line that is not text.
/// UTF-16 is what PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| 1_usize)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let good = &bytes[..error.utf8_error().valid_up_to()];
            good.split(|&byte| byte == b'\n').count()
        })?,
    };
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
