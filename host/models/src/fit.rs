//! Refuses a model that is too large for memory, and says what would fit.

use sconce_kernels::Format;

use crate::{Error, LoadOptions};

/// From the most exact to the least.
const SMALLER_FORMATS: [Format; 3] = [Format::Q8_0, Format::Q4K, Format::Q4_0];

/// The memory that a model's weights take, unless that is too much. `bytes_with` works it out for
/// any options.
pub(crate) fn check(
    name: &str,
    parameters: u64,
    options: &LoadOptions,
    bytes_with: impl Fn(&LoadOptions) -> usize,
) -> Result<usize, Error> {
    let bytes = bytes_with(options);
    let Some(limit) = options.max_bytes.filter(|&limit| bytes > limit) else {
        return Ok(bytes);
    };
    // A size that is offered leaves something for the KV cache.
    let room = limit / 10 * 9;
    let sizes = SMALLER_FORMATS.map(|format| {
        let options = LoadOptions {
            quantize: Some(format),
            ..options.clone()
        };
        (format, bytes_with(&options))
    });
    let advice = match sizes.into_iter().find(|&(_, size)| size <= room) {
        Some((format, size)) => {
            format!(
                "quantize it to {format}, which takes {} MiB",
                size.div_ceil(1 << 20)
            )
        }
        None => {
            let [.., (format, least)] = sizes;
            let fitting = parameters as f64 * room as f64 / least.min(bytes) as f64;
            let form = match least < bytes {
                true => format!("quantized to {format}"),
                false => "in the same format".to_owned(),
            };
            format!(
                "choose a model of up to {} parameters {form}",
                rounded(fitting)
            )
        }
    };
    Err(Error::TooLarge {
        name: name.to_owned(),
        bytes,
        limit,
        advice,
    })
}

/// Down, so that it still fits.
fn rounded(count: f64) -> String {
    match count {
        1e9.. => format!("{} billion", (count / 1e8).floor() / 10.0),
        1e6.. => format!("{} million", (count / 1e6).floor()),
        _ => count.floor().to_string(),
    }
}
