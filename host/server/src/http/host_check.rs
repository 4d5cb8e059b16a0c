//! Keeps web pages away, which matters most while the server has no keys.
//!
//! A page can post to any address, and the browser then names it in `Origin`. A page can also
//! point its own name at this machine (DNS rebinding), and that name then shows in `Host`.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};

/// The rules for `Host` and `Origin`.
pub struct HostCheck {
    /// The names allowed beside `localhost` and addresses. `None` allows any.
    names: Option<Vec<String>>,
}

impl HostCheck {
    /// A name as a person writes it, in the form that is compared.
    pub fn parse_name(text: &str) -> Result<String, &'static str> {
        let name = host_name(text.trim()).filter(|name| !name.is_empty());
        name.filter(|name| !name.contains(['*', ',']))
            .ok_or("expected one name with no scheme, path or `*`, such as llm.example.com")
    }

    /// Off loopback the server may go by any name, unless some are listed. Each has been through
    /// [`HostCheck::parse_name`].
    pub fn new(listening_on: IpAddr, allowed_names: &[String]) -> Self {
        let restricted = listening_on.is_loopback() || !allowed_names.is_empty();
        Self {
            names: restricted.then(|| allowed_names.to_vec()),
        }
    }

    /// The reason to refuse a request, if there is one. `is_guest` says which other origins may.
    pub fn check(
        &self,
        headers: &HeaderMap,
        forwarded_host: Option<&str>,
        is_guest: impl Fn(&str) -> bool,
    ) -> Result<(), &'static str> {
        let all = |name| {
            let values = headers.get_all(name).into_iter();
            values.map(|value| value.to_str().unwrap_or_default())
        };
        if !all(header::HOST).all(|host| self.allows_host(host)) {
            return Err(
                "this server does not answer to the name in the Host header; \
                        use localhost, or start it with --allow-host NAME",
            );
        }
        let host = forwarded_host.or_else(|| all(header::HOST).next());
        let host = host.unwrap_or_default();
        let is_own = |origin: &str| {
            let parts = origin.split_once("://");
            parts.is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
        };
        if !all(header::ORIGIN).all(|origin| is_own(origin) || is_guest(origin)) {
            return Err(
                "this server does not take requests from pages of another Origin; --cors-origin \
                 allows one, though never for /admin/ or /metrics",
            );
        }
        Ok(())
    }

    fn allows_host(&self, host: &str) -> bool {
        let Some(names) = &self.names else {
            return true;
        };
        is_local_name(host) || host_name(host).is_some_and(|name| names.contains(&name))
    }
}

/// An address cannot be rebound, and browsers never look up `localhost`.
pub fn is_local_name(host: &str) -> bool {
    host_name(host).is_some_and(|name| {
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name == "localhost"
            || name.ends_with(".localhost")
    })
}

/// Without the port, in the one spelling that all of a name's spellings share.
fn host_name(authority: &str) -> Option<String> {
    let authority: Authority = authority.parse().ok()?;
    Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(address: &str, names: &[&str], host: &str, origin: Option<&str>) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(header::HOST, host.parse().unwrap());
        headers.extend(origin.map(|origin| (header::ORIGIN, origin.parse().unwrap())));
        let names: Vec<_> = names
            .iter()
            .flat_map(|name| HostCheck::parse_name(name))
            .collect();
        HostCheck::new(address.parse().unwrap(), &names)
            .check(&headers, None, |_| false)
            .is_ok()
    }

    #[test]
    fn loopback_answers_only_to_its_own_names() {
        for host in [
            "127.0.0.1:80",
            "[::1]:80",
            "LocalHost",
            "localhost.:1",
            "app.localhost",
        ] {
            assert!(allows("127.0.0.1", &[], host, None), "{host}");
        }
        for host in [
            "a.test",
            "localhost.a.test",
            "127.0.0.1.a.test",
            "notlocalhost",
            "",
        ] {
            assert!(!allows("127.0.0.1", &[], host, None), "{host}");
        }
        assert!(allows("::1", &["A.test:443"], "a.test:8080", None));
    }

    #[test]
    fn a_name_that_could_never_match_is_refused() {
        for wrong in [
            "https://a.test",
            "a.test/v1",
            "*.a.test",
            "a.test,b.test",
            "",
        ] {
            assert!(HostCheck::parse_name(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn other_addresses_answer_to_any_name_unless_some_are_listed() {
        assert!(allows("0.0.0.0", &[], "a.test", None));
        assert!(!allows("0.0.0.0", &["b.test"], "a.test", None));
    }

    #[test]
    fn only_the_servers_own_origin_passes() {
        for address in ["127.0.0.1", "0.0.0.0"] {
            assert!(allows(
                address,
                &[],
                "localhost:1",
                Some("http://localhost:1")
            ));
            for origin in ["http://localhost:2", "https://a.test", "null", ""] {
                assert!(
                    !allows(address, &[], "localhost:1", Some(origin)),
                    "{origin}"
                );
            }
        }
    }
}
