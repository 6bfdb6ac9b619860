//! Who is at the other end of a TCP connection within this host.

use std::net::SocketAddr;

/// The kernel's list can skip a socket when others open and close while it is read.
const ATTEMPTS: usize = 3;

/// The owner of the socket at `peer` that is connected to `local`, if this host has it. It blocks.
pub fn peer_uid(local: SocketAddr, peer: SocketAddr) -> Option<u32> {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let lists = [procfs::net::tcp, procfs::net::tcp6];
    let sockets = (0..ATTEMPTS)
        .flat_map(|_| lists)
        .flat_map(|list| list().unwrap_or_default());
    let mut ours = sockets.filter(|socket| {
        plain(socket.local_address) == plain(peer) && plain(socket.remote_address) == plain(local)
    });
    // A socket that its owner has closed has no inode, and is listed as root's.
    ours.find(|socket| socket.inode != 0)
        .map(|socket| socket.uid)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_peer_is_known_only_while_it_holds_its_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let client = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        assert_eq!(peer_uid(local, peer), Some(crate::effective_uid()));
        drop(client);
        assert_eq!(peer_uid(local, peer), None);
    }
}
