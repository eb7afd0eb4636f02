//! Where the control socket is, and how a node claims it. Only its owner can connect.

use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use socket2::{Domain, SockAddr, Socket, Type};

/// The default lies in a folder that no other user can write to.
pub fn default_path() -> Result<PathBuf> {
    if let Some(folder) = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|folder| folder.is_dir()) {
        return Ok(folder.join("waspnest.sock"));
    }
    let user = rustix::process::geteuid().as_raw();
    let folder = std::env::temp_dir().join(format!("waspnest-{user}"));
    let found =
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| fs::symlink_metadata(&folder));
    let found = found.with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(
        found.uid() == user && found.mode() & 0o022 == 0,
        "others can write to {}: use --control",
        folder.display()
    );
    Ok(folder.join("waspnest.sock"))
}

/// Removes the socket's file when it is dropped.
pub struct Claim(PathBuf);

impl Drop for Claim {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Clients can connect from now on, and wait until the node serves them.
pub fn claim(path: &Path) -> Result<(UnixListener, Claim)> {
    let listen = || {
        let address = SockAddr::unix(path)?;
        if let Ok(found) = fs::symlink_metadata(path) {
            ensure!(found.file_type().is_socket(), "a file that is not a socket is there");
            let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
            match probe.connect(&address) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                _ => bail!("another node is running there: stop it, or give this one another --control"),
            }
        }
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&address)?;
        let claim = Claim(path.into());
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        socket.listen(1024)?;
        Ok((socket.into(), claim))
    };
    listen().with_context(|| format!("cannot listen on {}", path.display()))
}
