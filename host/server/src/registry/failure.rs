//! What a call to a registry can end in, in the user's terms.

use std::error::Error as _;

use oci_client::errors::{DigestError, OciDistributionError as Error, OciEnvelope, OciErrorCode};

use super::login::Login;
use crate::cli::printable;

/// How much of a registry's own words is repeated.
const MAX_QUOTED_CHARS: usize = 300;

/// Says that the registry was silent for too long.
pub const TOO_SLOW: &str = "it did not answer in time; --timeout allows more";

/// The HTTP status of a refusal.
pub fn status(error: &Error) -> Option<u16> {
    Some(match error {
        Error::UnauthorizedError { .. } | Error::AuthenticationFailure(_) => 401,
        Error::ServerError { code, .. } => *code,
        Error::RegistryError { envelope, .. } => match envelope.errors.first().map(|it| &it.code) {
            Some(OciErrorCode::Unauthorized) => 401,
            Some(OciErrorCode::Denied) => 403,
            Some(
                OciErrorCode::BlobUnknown
                | OciErrorCode::ManifestUnknown
                | OciErrorCode::NameUnknown
                | OciErrorCode::NotFound,
            ) => 404,
            _ => 400,
        },
        _ => return None,
    })
}

/// Whether something answered a TLS greeting with what is not TLS.
pub fn is_not_tls(error: &Error) -> bool {
    let Error::RequestError(error) = error else {
        return false;
    };
    // rustls's error is inside I/O errors, which the chain of sources passes over.
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.any(|cause| cause.to_string().contains("corrupt message"))
}

/// The cause and the fix. No URL is repeated, since one may hold a token.
pub fn explain(error: Error, login: &Login) -> String {
    if matches!(status(&error), Some(401 | 403)) {
        return login.advice.clone();
    }
    if is_not_tls(&error) {
        return "it does not speak HTTPS; --plain-http does without, and then anyone on the way \
                can read the password"
            .to_owned();
    }
    let words = |envelope: OciEnvelope| {
        let messages = envelope.errors.into_iter().map(|error| error.message);
        Vec::from_iter(messages).join("; ")
    };
    let cause = match error {
        Error::DigestError(DigestError::VerificationError { expected, actual }) => {
            format!("it sent other bytes than were asked for: expected {expected}, found {actual}")
        }
        Error::RegistryError { envelope, .. } => format!("it refused: {}", words(envelope)),
        Error::ServerError { code, message, .. } => {
            let message = serde_json::from_str(&message).map(words).unwrap_or(message);
            format!("it answered {code}: {}", message.trim())
        }
        Error::RequestError(error) if error.is_timeout() => TOO_SLOW.to_owned(),
        Error::RequestError(error) => {
            let error = anyhow::Error::from(error.without_url());
            let cause = error.root_cause().to_string();
            match cause.contains("certificate") {
                true => format!("{cause}; SSL_CERT_FILE names the authorities to trust"),
                false => format!("{cause}; check its name, and that it is running"),
            }
        }
        other => other.to_string(),
    };
    printable(&String::from_iter(cause.chars().take(MAX_QUOTED_CHARS)))
}
