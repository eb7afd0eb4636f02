//! Tells systemd how far the node is, for a service of `Type=notify`.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::log::Level;
use crate::node::Node;

/// `state` is such as `READY=1`. This does nothing unless systemd has set `NOTIFY_SOCKET`.
pub fn notify(node: &Node, state: &str) {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET").filter(|path| !path.is_empty()) else { return };
    let send = || -> io::Result<usize> {
        let abstract_name = path.as_bytes().strip_prefix(b"@");
        let address = abstract_name.map_or_else(|| SocketAddr::from_pathname(&path), SocketAddr::from_abstract_name)?;
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(std::time::Duration::from_secs(1)))?;
        socket.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(error) = send() {
        node.log(Level::Warn, format_args!("cannot notify systemd: {error}"));
    }
}
