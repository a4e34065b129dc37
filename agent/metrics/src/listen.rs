//! Where to listen.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_with::{DeserializeFromStr, SerializeDisplay};
use tokio::net::TcpListener;

#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Listen {
    Off,
    /// Every address, of both families.
    Port(u16),
    At(SocketAddr),
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(
        "give an IP address and a port such as 127.0.0.1:9817, :9817 for every address, or \"\" for none"
    )]
    Syntax,
    #[error("cannot listen on {0} ({1}): choose another address, or \"\" for none")]
    Bind(Listen, std::io::ErrorKind),
}

impl Listen {
    pub const fn loopback(port: u16) -> Self {
        Self::At(SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), port))
    }

    pub async fn bind(self) -> Result<Option<TcpListener>, ListenError> {
        let addresses = match self {
            Self::Off => return Ok(None),
            Self::At(address) => vec![address],
            // The second is for a kernel without IPv6.
            Self::Port(port) => {
                vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
            }
        };
        let bound = TcpListener::bind(&addresses[..]).await;
        bound.map(Some).map_err(|error| ListenError::Bind(self, error.kind()))
    }
}

impl std::str::FromStr for Listen {
    type Err = ListenError;

    fn from_str(text: &str) -> Result<Self, ListenError> {
        let text = text.trim();
        let parsed = match text.split_once(':') {
            None => text.is_empty().then_some(Self::Off),
            Some(("", port)) => port.parse().ok().map(Self::Port),
            Some(("localhost", port)) => port.parse().ok().map(Self::loopback),
            Some(_) => text.parse().ok().map(Self::At),
        };
        parsed.ok_or(ListenError::Syntax)
    }
}

impl std::fmt::Display for Listen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Off => Ok(()),
            Self::Port(port) => write!(f, ":{port}"),
            Self::At(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_survives_being_saved() {
        for text in ["", ":9817", "127.0.0.1:9817", "[::1]:80"] {
            assert_eq!(text.parse::<Listen>().unwrap().to_string(), text);
        }
        assert_eq!(" localhost:1 ".parse::<Listen>().unwrap(), Listen::loopback(1));
        for text in ["9817", ":99999", "host:1", "::1"] {
            assert!(text.parse::<Listen>().is_err(), "{text}");
        }
    }
}
