//! Who is at the far end of a request that may have come through a proxy or a tunnel.

use std::net::{IpAddr, SocketAddr};

use axum::http::{Extensions, HeaderMap, header};
use ipnet::IpNet;

use super::host_check::is_local_name;

const FORWARDED_FOR: &str = "x-forwarded-for";
const FORWARDED_HOST: &str = "x-forwarded-host";

/// Headers that only a proxy sets. Forging one can only lose a client some trust.
const SIGNS_OF_A_PROXY: [&str; 7] = [
    FORWARDED_FOR,
    FORWARDED_HOST,
    "x-forwarded-proto",
    "x-real-ip",
    "cf-connecting-ip",
    "forwarded",
    "via",
];

/// The proxies whose word is taken about their clients.
pub struct Proxies(Vec<IpNet>);

/// The sender of a request, among its extensions.
#[derive(Clone)]
pub struct Sender {
    /// As trusted proxies report it, or else the other end of the connection.
    pub address: IpAddr,
    /// The `Host` that it gave a trusted proxy.
    pub host: Option<String>,
    /// Whether anything shows that a proxy or a tunnel passed the request on.
    pub is_forwarded: bool,
}

impl Sender {
    /// The one that [`super::front::receive`] found for a request.
    pub fn of(request: &Extensions) -> &Self {
        request.get().expect("every request is received first")
    }
}

impl Proxies {
    /// An address, or a range of them.
    pub fn parse_range(text: &str) -> Result<IpNet, &'static str> {
        let one = text.trim().parse::<IpAddr>();
        let range = one.map(|one| one.to_canonical().into());
        (range.or_else(|_| text.trim().parse()))
            .map_err(|_| "expected an address or a range, such as 127.0.0.1 or 10.0.0.0/8")
    }

    /// Trusts these ranges.
    pub fn new(ranges: &[IpNet]) -> Self {
        Self(ranges.to_vec())
    }

    /// Who sent a request with these headers, on a connection from `peer`.
    pub fn sender(&self, peer: IpAddr, headers: &HeaderMap) -> Sender {
        let is_trusted = |address: &IpAddr| self.0.iter().any(|range| range.contains(address));
        let list = |name| {
            let lines = headers.get_all(name).into_iter();
            let items = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
            items.map(str::trim)
        };
        let peer = peer.to_canonical();
        let mut address = peer;
        // Each proxy appends whom it heard from. What comes before a stranger is that stranger's.
        for hop in list(FORWARDED_FOR).rev().map_while(hop_address) {
            if !is_trusted(&address) {
                break;
            }
            address = hop;
        }
        let host = list(FORWARDED_HOST).next().filter(|_| is_trusted(&peer));
        Sender {
            address,
            host: host.map(str::to_owned),
            is_forwarded: is_trusted(&peer)
                || (SIGNS_OF_A_PROXY.iter()).any(|name| headers.contains_key(*name))
                || !list(header::HOST.as_str()).all(is_local_name),
        }
    }
}

/// Some proxies write the port too.
fn hop_address(text: &str) -> Option<IpAddr> {
    let with_port = || text.parse().ok().map(|address: SocketAddr| address.ip());
    Some(text.parse().ok().or_else(with_port)?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(peer: &str, lines: &[&str]) -> String {
        let ranges = ["127.0.0.1", "10.0.0.0/8"].map(|range| Proxies::parse_range(range).unwrap());
        let mut headers = HeaderMap::new();
        for line in lines {
            headers.append(FORWARDED_FOR, line.parse().unwrap());
        }
        let sender = Proxies::new(&ranges).sender(peer.parse().unwrap(), &headers);
        sender.address.to_string()
    }

    #[test]
    fn the_sender_is_the_last_hop_that_is_no_trusted_proxy() {
        for (peer, lines, sender) in [
            ("192.0.2.9", &["192.0.2.1"][..], "192.0.2.9"),
            ("127.0.0.1", &[], "127.0.0.1"),
            ("::ffff:127.0.0.1", &["192.0.2.1"], "192.0.2.1"),
            ("127.0.0.1", &["10.9.9.9, 192.0.2.1,10.0.0.1"], "192.0.2.1"),
            ("127.0.0.1", &["192.0.2.7", "192.0.2.1:80"], "192.0.2.1"),
            ("127.0.0.1", &["[2001:db8::1]:443"], "2001:db8::1"),
            ("127.0.0.1", &["192.0.2.7, unknown"], "127.0.0.1"),
        ] {
            assert_eq!(address(peer, lines), sender, "{lines:?}");
        }
    }
}
