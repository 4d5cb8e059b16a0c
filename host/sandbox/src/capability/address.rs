//! Which addresses a granted name may lead to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};

use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::{Semaphore, oneshot};

/// Look-ups cannot be cancelled, so each has a thread of its own, and they are bounded.
static LOOK_UPS: Semaphore = Semaphore::const_new(64);

/// The blocks that are not routed on the internet, each with the length of its prefix.
const SPECIAL_V4: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// A granted name led to an address that its grant does not allow.
#[derive(Debug, thiserror::Error)]
#[error("the host has a private address, which only an `http-private` grant allows")]
pub(super) struct PrivateAddress;

/// The connection goes to the very addresses that were checked, so a name that changes its answer
/// gains nothing.
pub(super) struct Resolver {
    pub(super) allows_private: bool,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let allows_private = self.allows_private;
        Box::pin(async move {
            let place = LOOK_UPS.try_acquire();
            let place = place.map_err(|_| "too many names are being looked up")?;
            let (answer, answered) = oneshot::channel();
            std::thread::Builder::new().spawn(move || {
                let _place = place;
                let _ = answer.send((name.as_str(), 0).to_socket_addrs());
            })?;
            let addresses = answered.await??;
            if !allows_private && !addresses.as_slice().iter().all(|at| is_public(at.ip())) {
                return Err(PrivateAddress.into());
            }
            Ok(Box::new(addresses) as Addrs)
        })
    }
}

/// Whether the URL's host is an address and not a name, and is not on the internet.
pub(crate) fn is_private_literal(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host.parse().is_ok_and(|address| !is_public(address))
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let within = |&(block, prefix): &([u8; 4], u32)| {
        (address.to_bits() ^ u32::from_be_bytes(block)).leading_zeros() >= prefix
    };
    !SPECIAL_V4.iter().any(within)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64 carries an IPv4 address in the last bits.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public_v4((address.to_bits() as u32).into()),
        // Teredo and other protocols' own blocks, documentation, and 6to4.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_on_the_internet_are_public() {
        let special = "0.0.0.0 10.255.255.255 100.64.0.1 127.0.0.2 169.254.0.1 172.16.0.1 \
                       172.31.255.255 192.0.0.8 192.168.1.1 198.19.0.1 224.0.0.1 255.255.255.255 \
                       :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:169.254.0.1 64:ff9b::10.0.0.1 \
                       64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: fc00::1 fd00::1 fe80::1 ff02::1";
        let public = "11.0.0.0 100.128.0.0 169.255.0.0 172.15.255.255 172.32.0.0 223.255.255.255 \
                      ::ffff:11.0.0.0 64:ff9b::11.0.0.0 2001:200::1 2600::1";
        for (addresses, expected) in [(special, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
