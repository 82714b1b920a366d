//! Where a webhook may deliver. A name is judged by what it resolves to, at each connection.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(15);
const FORBIDDEN: &str = "must not be a link-local, multicast or unspecified address";
pub const PRIVATE: &str = "is on loopback or a private network, which takes an Owner of the plane";

#[derive(Clone, Copy, PartialEq)]
enum Network {
    Public,
    Private,
    /// Link-local addresses, where clouds keep their credential services, and the like.
    Forbidden,
}

/// An IPv6 address may only be a way to write an IPv4 one: mapped, or for a NAT64 gateway.
fn unwrapped(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) if address.segments()[..2] == [0x64, 0xff9b] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        other => other,
    }
}

fn network(address: IpAddr) -> Network {
    let address = unwrapped(address);
    let serves_credentials = match address {
        IpAddr::V4(address) => address.is_link_local() || address.octets() == [100, 100, 100, 200],
        IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[..2] == [0xfd00, 0xec2],
    };
    let is_internal = match address {
        // Besides the classic ranges: "this network", carriers' and clusters' shared space, and that for benchmarks.
        IpAddr::V4(address) => {
            address.is_private() || matches!(address.octets(), [0, ..] | [100, 64..128, ..] | [198, 18 | 19, ..])
        }
        IpAddr::V6(address) => address.is_unique_local(),
    };
    if serves_credentials || address.is_unspecified() || address.is_multicast() {
        Network::Forbidden
    } else if is_internal || address.is_loopback() {
        Network::Private
    } else {
        Network::Public
    }
}

/// The network that a URL is known to be on without looking a name up.
fn literal_network(url: &Url) -> Network {
    match url.host() {
        Some(Host::Ipv4(address)) => network(address.into()),
        Some(Host::Ipv6(address)) => network(address.into()),
        Some(Host::Domain(name)) if name.trim_end_matches('.').rsplit('.').next() == Some("localhost") => {
            Network::Private
        }
        _ => Network::Public,
    }
}

/// The rule that a URL breaks, whoever gives it.
pub fn check(url: &str) -> Result<(), &'static str> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("must be an http or https URL")?;
    if url.password().is_some() {
        return Err("must hold no password, as it is shown to admins");
    }
    if literal_network(&url) == Network::Forbidden { Err(FORBIDDEN) } else { Ok(()) }
}

pub fn is_private(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| literal_network(&url) == Network::Private)
}

/// The two kinds of webhook share no connections.
pub fn client(allows_private: bool) -> &'static reqwest::Result<reqwest::Client> {
    fn build(allows_private: bool) -> reqwest::Result<reqwest::Client> {
        let builder = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let builder = builder.user_agent(crate::sdk::client::USER_AGENT);
        builder.no_proxy().dns_resolver(Arc::new(GuardedResolver { allows_private })).build()
    }
    static ANYWHERE: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| build(true));
    static PUBLIC: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| build(false));
    if allows_private { &ANYWHERE } else { &PUBLIC }
}

struct GuardedResolver {
    allows_private: bool,
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let allows_private = self.allows_private;
        Box::pin(async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            for address in &addresses {
                match network(address.ip()) {
                    Network::Forbidden => return Err(format!("the receiver {FORBIDDEN}").into()),
                    Network::Private if !allows_private => return Err(format!("the receiver {PRIVATE}").into()),
                    _ => {}
                }
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{check, is_private};

    #[test]
    fn no_spelling_of_a_link_local_address_passes() {
        for host in ["169.254.1.1", "0xa9fe0101", "2851995905", "[::ffff:169.254.1.1]", "[fe80::1]", "0.0.0.0"] {
            assert!(check(&format!("http://{host}/")).is_err(), "{host}");
        }
        assert_eq!(check("https://hooks.example/in?key=1"), Ok(()));
    }

    #[test]
    fn no_spelling_of_a_private_address_passes_for_a_public_one() {
        for host in ["127.1", "LOCALHOST.", "a.localhost", "10.0.0.1", "100.64.0.1", "[::1]", "[64:ff9b::a00:1]"] {
            assert!(is_private(&format!("http://{host}/")), "{host}");
        }
        assert!(!is_private("https://hooks.example/in"));
    }
}
