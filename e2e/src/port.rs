//! Loopback ports that no other test, in this process or another, is given.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Below the ephemeral range, so that no outgoing connection takes a port while its server restarts.
const PORT_RANGE: Range<u16> = 20_000..32_000;

/// A TCP port that stays reserved until this is dropped, whether or not anything listens on it.
///
/// The reservation is the UDP port of the same number: the kernel grants that to one holder, and frees it on exit.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // Moving on each time keeps a new server from the stragglers of an old one's clients.
        static RESERVED: AtomicUsize = AtomicUsize::new(0);
        let start = (std::process::id() as usize * 64 + RESERVED.fetch_add(1, Ordering::Relaxed)) % PORT_RANGE.len();
        PORT_RANGE
            .cycle()
            .skip(start)
            .take(PORT_RANGE.len())
            .find_map(Self::try_reserve)
            .expect("no free port on loopback")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        Some(Self {
            address,
            _reservation: reservation,
        })
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn is_listening(&self) -> bool {
        TcpStream::connect(self.address).is_ok()
    }
}

/// Writes `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_can_be_listened_on_but_not_reserved_again() {
        let port = Port::reserve();
        assert!(Port::try_reserve(port.number()).is_none());
        crate::until_some("the port to be free for a server", || {
            TcpListener::bind(port.address).ok()
        });
    }
}
