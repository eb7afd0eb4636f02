//! `host:port` as a guest writes it, and the patterns with which a manifest grants it.

use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize, Serializer};

use super::failure::{Failure, Status};

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Numeric(SocketAddr),
    /// The name is in lower case.
    Named(String, u16),
}

fn is_name(host: &str) -> bool {
    let is_label =
        |label: &str| !label.is_empty() && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c));
    host.len() <= 253 && host.strip_suffix('.').unwrap_or(host).split('.').all(is_label)
}

/// An IPv4 address has one form, so that a grant cannot be dodged by writing it as IPv6.
pub fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let named = || {
            let (host, port) = text.rsplit_once(':').filter(|(host, _)| is_name(host))?;
            Some(Self::Named(host.to_ascii_lowercase(), port.parse().ok()?))
        };
        text.parse().ok().map(canonical).map(Self::Numeric).or_else(named).ok_or_else(|| {
            Status::INVALID
                .because(format!("`{text:.255}` is not an address such as 127.0.0.1:80, [::1]:80 or localhost:80"))
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numeric(address) => address.fmt(f),
            Self::Named(host, port) => write!(f, "{host}:{port}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Hosts {
    Any,
    Network(IpNet),
    Name(String),
    /// Any name with this suffix, which starts with a dot.
    Below(String),
}

/// A name matches as it is written, before any lookup, so an actor cannot look up other names.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(Hosts, RangeInclusive<u16>, String);

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.2.serialize(to)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.2)
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        let (host, prefix) = text.split_once('/').map_or((text, None), |(host, prefix)| (host, Some(prefix)));
        if let Ok(address) = format!("{host}:0").parse().map(canonical) {
            let network = match prefix {
                Some(prefix) => IpNet::new(address.ip(), prefix.parse().ok()?).ok()?,
                None => address.ip().into(),
            };
            return Some(Self::Network(network));
        }
        let name = text.to_ascii_lowercase();
        match name.strip_prefix('*') {
            Some("") => Some(Self::Any),
            Some(ending) => ending.strip_prefix('.').is_some_and(is_name).then(|| Self::Below(ending.into())),
            None => is_name(&name).then_some(Self::Name(name)),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (hosts, ports) = text.rsplit_once(':')?;
            let (low, high) =
                if ports == "*" { ("0", "65535") } else { ports.split_once('-').unwrap_or((ports, ports)) };
            let ports = low.parse().ok()?..=high.parse().ok()?;
            (!ports.is_empty()).then_some(Self(Hosts::parse(hosts)?, ports, text.clone()))
        };
        parse().ok_or_else(|| {
            format!("expected a host and a port, such as \"127.0.0.1:80\" or \"*:8000-8099\", found `{text}`")
        })
    }
}

impl Pattern {
    /// Whether this could have allowed a socket that is now at `address`, which a name may have led to.
    pub fn may_match(&self, address: SocketAddr) -> bool {
        let is_name = matches!(self.0, Hosts::Name(_) | Hosts::Below(_)) && !address.ip().is_unspecified();
        self.matches(&Endpoint::Numeric(address)) || (is_name && self.1.contains(&address.port()))
    }

    /// Whether this matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_hosts = match (&self.0, &other.0) {
            (Hosts::Any, _) => true,
            (Hosts::Network(outer), Hosts::Network(inner)) => outer.contains(inner),
            (Hosts::Below(ending), Hosts::Name(name) | Hosts::Below(name)) => name.ends_with(ending),
            (outer, inner) => outer == inner,
        };
        covers_hosts && self.1.contains(other.1.start()) && self.1.contains(other.1.end())
    }

    pub fn matches(&self, endpoint: &Endpoint) -> bool {
        let (host_matches, port) = match (&self.0, endpoint) {
            (Hosts::Network(network), Endpoint::Numeric(address)) => (network.contains(&address.ip()), address.port()),
            (Hosts::Name(name), Endpoint::Named(host, port)) => (host == name, *port),
            (Hosts::Below(ending), Endpoint::Named(host, port)) => (host.ends_with(ending), *port),
            (hosts, Endpoint::Numeric(address)) => (*hosts == Hosts::Any, address.port()),
            (hosts, Endpoint::Named(_, port)) => (*hosts == Hosts::Any, *port),
        };
        host_matches && self.1.contains(&port)
    }
}

#[test]
fn a_pattern_matches_what_it_says_and_no_more() {
    for (pattern, inside, outside) in [
        ("127.0.0.1:80", "127.0.0.1:80 [::ffff:127.0.0.1]:80", "127.0.0.1:81 127.0.0.2:80 localhost:80 [7f00:1::]:80"),
        ("10.0.0.0/8:*", "10.255.0.1:0 10.0.0.0:65535", "11.0.0.0:1 10.example:1"),
        ("[::]/0:1-2", "[::1]:1 [fe80::1%2]:2", "[::1]:3 [::ffff:1.2.3.4]:1"),
        ("*.Example.com:443", "a.example.com:443 A.B.EXAMPLE.COM:443", "example.com:443 badexample.com:443"),
        ("db:5432", "db:5432", "db.other:5432 db:543"),
        ("*:80", "a:80 1.2.3.4:80 [::1]:80", "a:8080"),
    ] {
        let matches = |text| Pattern::try_from(pattern.to_string()).unwrap().matches(&Endpoint::parse(text).unwrap());
        assert!(inside.split(' ').all(matches) && !outside.split(' ').any(matches), "{pattern}");
    }
    for bad in ["", "80", "*", "a:", ":80", "a:2-1", "a:65536", "::1:80", "1.2.3.4/33:1", "a*:1", "*a:1", "a b:1"] {
        assert!(Pattern::try_from(bad.to_string()).is_err() && Endpoint::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_pattern_covers_only_narrower_ones() {
    for (outer, inside, outside) in [
        ("10.0.0.0/8:80-90", "10.1.0.0/16:80 10.0.0.1:85-90", "10.0.0.0/7:80 10.0.0.1:79-80 10.0.0.1:* *:80 ten:80"),
        ("*.example.com:*", "a.example.com:1 *.a.example.com:* *.example.com:2", "example.com:1 *.com:1 *:1"),
        ("db:5432", "DB:5432", "db:5433 *.db:5432 a.db:5432"),
        ("*:80", "*:80 a:80 [::]/0:80", "*:80-81"),
    ] {
        let pattern = |text: &str| Pattern::try_from(text.to_string()).unwrap();
        let covers = |inner| pattern(outer).covers(&pattern(inner));
        assert!(inside.split(' ').all(covers) && !outside.split(' ').any(covers), "{outer}");
    }
}
