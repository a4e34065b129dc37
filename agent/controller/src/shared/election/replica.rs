//! This process's name among the replicas.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use sna_api::seal::{fingerprint, random_id};

const SLOTS: u8 = 32;

/// A process that is restarted in the same pod, or on the same machine, gets the same name, and so
/// goes on with its Leases at once. That is safe because the name rests on an abstract socket, which
/// the kernel gives to one process at a time and keeps for a frozen one.
pub struct Replica {
    pub id: String,
    /// As the holder of a Lease.
    pub name: String,
    /// In a pod, the pod's name.
    pub host: String,
    _slot: Option<UnixDatagram>,
}

impl Replica {
    pub fn new(namespace: &str) -> anyhow::Result<Self> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let (id, slot) = match claim_slot(namespace, &host) {
            Some((id, slot)) => (id, Some(slot)),
            None => (random_id()?, None),
        };
        Ok(Self { name: format!("{}/{id}", host.trim()), host: host.trim().to_owned(), id, _slot: slot })
    }
}

fn claim_slot(namespace: &str, host: &str) -> Option<(String, UnixDatagram)> {
    // An abstract socket is unique only within one boot's network namespace.
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    let network = std::fs::read_link("/proc/self/ns/net").ok()?;
    (0..SLOTS).find_map(|slot| {
        let name = format!("sna-controller/{namespace}/{slot}");
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).ok()?).ok()?;
        let parts = [&boot, network.as_os_str().as_encoded_bytes(), host.as_bytes(), name.as_bytes()];
        Some((fingerprint(&parts).chars().take(16).collect(), socket))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_inherited_only_from_the_dead() {
        let namespace = random_id().unwrap();
        let first = Replica::new(&namespace).unwrap();
        let name = first.name.clone();
        assert_ne!(Replica::new(&namespace).unwrap().name, name);
        drop(first);
        assert_eq!(Replica::new(&namespace).unwrap().name, name);
    }
}
