//! A socket in a checkpoint. Ports are opened again, and all else is closed.

use std::sync::Arc;

use mio::Registry;
use parking_lot::Mutex;

use super::{Io, Socket};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::endpoint::{Endpoint, canonical};
use crate::actor::failure::{Failure, Status};
use crate::checkpoint::records::{Port, PortKind};
use crate::net::readiness::explain;
use crate::net::{Account, Net, Opening, Outlet, Purpose, Shared, SocketId};

impl Socket {
    /// Notes a setting that has been made, if this is a listener.
    pub fn remember(&mut self, setting: u32, value: u64) {
        if let Io::Listener(listener) = &mut self.io {
            listener.settings.insert(setting, value);
        }
    }

    pub fn save(&self, holder: Address) -> Option<Port> {
        self.check(holder).ok().filter(|()| holder == self.owner)?;
        let (address, kind) = match &self.io {
            Io::Listener(listener) => {
                (listener.address, PortKind::Listener(listener.settings.clone().into_iter().collect()))
            }
            Io::Datagrams(datagrams) => {
                (datagrams.udp.local_addr().ok()?, PortKind::Udp(datagrams.udp.peer_addr().ok()))
            }
            _ => return None,
        };
        Some(Port { address, is_fixed: self.has_fixed_port, kind })
    }

    fn reopen(&mut self, port: &Port, registry: &Registry) -> Result<(), Failure> {
        self.advance(registry);
        self.has_fixed_port = port.is_fixed;
        if let (Io::Datagrams(datagrams), PortKind::Udp(Some(peer))) = (&self.io, &port.kind)
            && let Err(error) = datagrams.udp.connect(*peer)
        {
            self.close(explain(format_args!("connect to {peer}"), &error));
        }
        // A port that the system chose is not worth the whole node.
        if port.is_fixed { self.check(self.owner) } else { Ok(()) }
    }
}

impl Net {
    /// A listener has yet to get its settings.
    pub fn restore(
        &self,
        id: SocketId,
        port: Option<&Port>,
        frame_size: usize,
        owner: Address,
        account: &Arc<Account>,
        outlet: &impl Outlet,
    ) -> Result<Shared, Failure> {
        let Some(port) = port else {
            let closed = Socket::new(id, Io::Closed, owner, account.clone(), Charge::none(&account.sockets));
            let ended = Some(Status::CLOSED.because("the connection ended when the node was restored"));
            return Ok(Arc::new(Mutex::new(Socket { ended, place: None, ..closed })));
        };
        let purpose = if let PortKind::Listener(_) = port.kind { Purpose::Listen } else { Purpose::BindUdp };
        let opening = Opening::new(purpose, Endpoint::Numeric(canonical(port.address)), u64::MAX, frame_size);
        let socket = self.add_as(id, Io::Opening(Box::new(opening)), owner, account)?;
        self.with(&socket, outlet, |socket| socket.reopen(port, &self.registry)).map(|()| socket)
    }
}
