//! Says when any network link or address has changed. What changed is then read elsewhere.

use std::future::pending;
use std::os::fd::AsRawFd;

use nix::libc::{ENOBUFS, RTMGRP_IPV4_IFADDR, RTMGRP_IPV6_IFADDR, RTMGRP_LINK};
use nix::sys::socket::{AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, socket};
use tokio::net::UnixDatagram;

/// Silent where netlink is forbidden, which leaves changes to polling.
// Tokio has no netlink socket, but `recv` is the same call on any datagram socket.
pub struct NetworkChanges(Option<UnixDatagram>);

impl NetworkChanges {
    pub fn of_links() -> Self {
        Self::open(RTMGRP_LINK)
    }

    pub fn of_addresses() -> Self {
        Self::open(RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR)
    }

    fn open(groups: i32) -> Self {
        let open = || {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let fd = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute).ok()?;
            bind(fd.as_raw_fd(), &NetlinkAddr::new(0, groups.try_into().ok()?)).ok()?;
            UnixDatagram::from_std(fd.into()).ok()
        };
        Self(open())
    }

    pub async fn next(&mut self) {
        let Some(socket) = &self.0 else { return pending().await };
        // An overrun means that changes were lost, so there were some.
        if socket.recv(&mut [0; 16]).await.is_err_and(|error| error.raw_os_error() != Some(ENOBUFS)) {
            self.0 = None;
        }
    }
}
