//! Names, addresses and reachability.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use futures::future::{join_all, select_ok};
use serde::{Deserialize, Serialize};
use sna_api::Bundle;
use sna_api::bundle::Endpoint;
use sna_api::request::{PeerGroup, PeerKind};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::etc_hosts::{self, Entries};
use crate::paths::HOSTS;

const DEADLINE: Duration = Duration::from_secs(4);
const MAX_PROBED_GROUPS: usize = 40;
const MAX_PROBES_PER_GROUP: usize = 4;

enum Lookup {
    Found(IpAddr),
    NoSuchName,
    /// DNS is failing, or the host has none.
    NoAnswer,
}

/// The lowest address, IPv4 first, so that round-robin DNS gives the same answer every time.
async fn resolve(name: &str) -> Lookup {
    match timeout(DEADLINE, tokio::net::lookup_host((name, 0))).await {
        Ok(Ok(found)) => found.map(|address| address.ip()).min().map_or(Lookup::NoSuchName, Lookup::Found),
        // The standard library passes on only the text of EAI_NONAME.
        Ok(Err(error)) if error.to_string().contains("not known") => Lookup::NoSuchName,
        _ => Lookup::NoAnswer,
    }
}

async fn address_of(endpoint: &Endpoint) -> anyhow::Result<IpAddr> {
    match resolve(&endpoint.address).await {
        Lookup::Found(address) => Ok(address),
        _ => Err(anyhow!("the name {} does not resolve on this host", endpoint.address)),
    }
}

/// How this host finds the cluster's daemons.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterAddresses {
    pub slurmctld: Endpoint,
    pub address: IpAddr,
    /// The names in slurm.conf that resolve only through our block in /etc/hosts.
    pub entries: Entries,
}

impl ClusterAddresses {
    /// `known` is the last result. With it, a passing DNS failure takes no name from the site.
    pub async fn work_out(bundle: &Bundle, known: Option<&Self>) -> anyhow::Result<Self> {
        let ours = etc_hosts::own_entries(Path::new(HOSTS))?;
        let address = address_of(&bundle.slurmctld).await?;
        let mut wanted: Entries = bundle.slurmctld.names.iter().map(|name| (name.clone(), address)).collect();
        // Jobs run without slurmdbd.
        if let Some(slurmdbd) = &bundle.slurmdbd
            && let Ok(address) = address_of(slurmdbd).await
        {
            wanted.extend(slurmdbd.names.iter().map(|name| (name.clone(), address)));
        }
        let needed = wanted.into_iter().map(async |(name, address)| {
            let was_ours =
                ours.contains_key(&name) || known.is_some_and(|known| known.entries.contains_key(&name));
            let needed = was_ours
                || match resolve(&name).await {
                    Lookup::Found(_) => false,
                    Lookup::NoSuchName => true,
                    Lookup::NoAnswer => known.is_none_or(|known| !known.slurmctld.names.contains(&name)),
                };
            needed.then_some((name, address))
        });
        let entries = join_all(needed).await.into_iter().flatten().collect();
        Ok(Self { slurmctld: bundle.slurmctld.clone(), address, entries })
    }

    /// Connects to slurmctld by its address, and by the names that slurmd will use afterwards.
    pub async fn check(&self) -> anyhow::Result<()> {
        let slurmctld = &self.slurmctld;
        let port = slurmctld.port;
        connect(SocketAddr::new(self.address, port)).await.map_err(|cause| {
            anyhow!(
                "slurmctld cannot be reached at {slurmctld} ({cause}): check that it runs and that no firewall is in \
                 the way, or set the HostPool's spec.slurmctld.address"
            )
        })?;
        for name in slurmctld.names.iter().filter(|name| !self.entries.contains_key(*name)) {
            let address = match resolve(name).await {
                Lookup::Found(address) if address != self.address => address,
                _ => continue,
            };
            connect(SocketAddr::new(address, port)).await.map_err(|cause| {
                anyhow!(
                    "slurm.conf calls slurmctld {name}, which resolves here to {address}, where port \
                     {port} cannot be reached ({cause}): remove or fix that name in {HOSTS} or DNS"
                )
            })?;
        }
        Ok(())
    }

    /// This host's address on the route to slurmctld, whatever the order of its interfaces.
    pub fn source(&self) -> Option<IpAddr> {
        let any: IpAddr = if self.address.is_ipv4() { [0u8; 4].into() } else { [0u16; 8].into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        // Connecting a UDP socket sends nothing; it only chooses the route.
        socket.connect((self.address, 9)).ok()?;
        socket.local_addr().ok().map(|address| address.ip())
    }
}

pub async fn connect(address: SocketAddr) -> Result<(), String> {
    let connected =
        timeout(DEADLINE, TcpStream::connect(address)).await.map_err(|_| "no answer".to_owned())?;
    connected.map(drop).map_err(|error| error.kind().to_string())
}

/// The groups of which no peer takes a connection. All are tried at once, under one deadline.
pub async fn unreached(groups: &[PeerGroup]) -> Vec<PeerGroup> {
    let own = local_addresses();
    let probe = async |group: &PeerGroup| {
        // A refusal shows the route, which is all that counts for a pod that is no node.
        let is_node = matches!(group.kind, PeerKind::WorkerPods | PeerKind::Hosts);
        let dial = async |peer: SocketAddr| match TcpStream::connect(peer).await {
            Err(error) if is_node || error.kind() != ErrorKind::ConnectionRefused => Err(()),
            _ => Ok(()),
        };
        let others: Vec<_> =
            group.sockets().filter(|peer| !own.contains(&peer.ip())).take(MAX_PROBES_PER_GROUP).collect();
        let dials = others.iter().map(|peer| Box::pin(dial(*peer)));
        let is_reached = others.is_empty() || matches!(timeout(DEADLINE, select_ok(dials)).await, Ok(Ok(_)));
        let addresses = others.iter().map(ToString::to_string).collect();
        (!is_reached).then(|| PeerGroup { addresses, ..group.clone() })
    };
    join_all(groups.iter().take(MAX_PROBED_GROUPS).map(probe)).await.into_iter().flatten().collect()
}

pub fn local_addresses() -> Vec<IpAddr> {
    let ip = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(ip).collect()
}
