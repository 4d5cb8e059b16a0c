//! The hosts that an operator lets images come from.

use reqwest::Url;

use crate::Error;
use crate::capability::{is_private_literal, origin, parse_origin};

/// A scheme, a host and a port that image URLs may name.
#[derive(Debug, Clone)]
pub struct ImageHost {
    origin: String,
    may_be_private: bool,
}

impl ImageHost {
    /// A host on the internet. With no scheme, it is HTTPS.
    pub fn public(text: &str) -> Result<Self, String> {
        let url = parse_origin(text)?;
        if is_private_literal(&url) {
            return Err("that address is not public; list it as a private image host".to_owned());
        }
        Ok(Self {
            origin: origin(&url),
            may_be_private: false,
        })
    }

    /// A host that may have any address, such as one on the operator's own network.
    pub fn private(text: &str) -> Result<Self, String> {
        Ok(Self {
            origin: origin(&parse_origin(text)?),
            may_be_private: true,
        })
    }

    /// Whether the URL's host may have a private address, if it is listed at all.
    pub(super) fn may_be_private(listed: &[Self], url: &Url) -> Result<bool, Error> {
        let wanted = matches!(url.scheme(), "http" | "https").then(|| origin(url));
        let found = listed
            .iter()
            .filter(|host| Some(&host.origin) == wanted.as_ref());
        found.map(|host| host.may_be_private).max().ok_or_else(|| {
            Error::invalid(
                "the image's URL leads to a host that this server does not fetch from; send the \
                 image as a `data:` URL, or have the operator list the host with --image-host",
            )
        })
    }
}
