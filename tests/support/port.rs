//! Loopback ports that nobody else will take.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;

/// Below the kernel's range for outgoing connections, even with a cluster bus's 10,000 added.
const CANDIDATES: Range<u16> = 11_000..21_000;

/// A free TCP port, reserved until dropped.
///
/// The reservation is the UDP port of the same number. It keeps out the tests of every process, lasts while a server
/// restarts, and ends by itself if the test is killed.
pub struct Port {
    pub number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        Self::reserve_run(1).remove(0)
    }

    /// Reserves `count` consecutive ports.
    pub fn reserve_run(count: u16) -> Vec<Self> {
        std::iter::repeat_with(|| fastrand::u16(CANDIDATES))
            .take(1000)
            .find_map(|first| (first..first + count).map(Self::try_reserve).collect())
            .expect("no free port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        // A listener would live on in any child being forked just now, so only ask whether the port can be bound.
        let probe = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).ok()?;
        probe.set_reuse_address(true).ok()?;
        probe.bind(&reservation.local_addr().ok()?.into()).ok()?;
        Some(Self { number, _reservation: reservation })
    }
}
