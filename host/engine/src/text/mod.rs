//! From the bytes of tokens to text that is safe to send. These run on the reader's side, so that
//! stop strings can be matched after the reply has been formatted.

mod stops;
mod utf8;

pub use stops::StopStrings;
pub use utf8::Utf8Stream;
