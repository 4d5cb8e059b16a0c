//! What can go wrong in finding, reading and running a model.

use std::path::{Path, PathBuf};

/// A failure. Its `Display` form is the whole message for a person.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A name leads to no model, on this machine or on the hub.
    #[error("cannot get the model {name}: {problem}")]
    Source {
        /// The name as it was given.
        name: String,
        /// The cause, and the fix.
        problem: String,
    },
    /// A file is missing or damaged, or holds a model that is not supported.
    #[error("cannot load {}: {problem}", path.display())]
    File {
        /// The file or folder at fault.
        path: PathBuf,
        /// The cause, and the fix.
        problem: String,
    },
    /// The weights do not fit the memory that is left for them.
    #[error(
        "cannot load {name}: its weights take {} MiB, and {} MiB of the memory budget are left; \
         {advice}, unload another model or raise the budget",
        bytes.div_ceil(1 << 20),
        limit >> 20
    )]
    TooLarge {
        /// The model's name.
        name: String,
        /// The size of its weights in memory.
        bytes: usize,
        /// What is left.
        limit: usize,
        /// What would fit.
        advice: String,
    },
    /// A token id is not in the vocabulary.
    #[error("token id {token} is out of range: the vocabulary has {vocab_size} tokens")]
    TokenOutOfRange {
        /// The id.
        token: u32,
        /// Every id is below this.
        vocab_size: usize,
    },
    /// The model's tokenizer could not handle a text.
    #[error("cannot tokenize the text: {0}")]
    Tokenize(String),
    /// An image is damaged, too large, or in a format that is not read.
    #[error("{0}")]
    Image(String),
    /// A tensor operation failed.
    #[error("{0}")]
    Compute(#[from] candle_core::Error),
}

impl Error {
    pub(crate) fn file(path: &Path, problem: impl ToString) -> Self {
        Self::File {
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }
}

/// What is wrong with some data, said by code that does not know which file it came from.
pub(crate) type Problem = String;

/// Names the file that a problem was found in.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: ToString> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T, Error> {
        self.map_err(|problem| Error::file(path, problem))
    }
}

/// A string from a file, made fit for a message: quoted, on one line, and short.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text))
}

/// The start of a text that may be of any length.
pub(crate) fn shortened(text: &str) -> String {
    const MAX_CHARS: usize = 160;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
