//! A socket in a checkpoint. Ports are opened again, and all else is closed.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Io, Socket};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::endpoint::{Endpoint, canonical};
use crate::actor::failure::{Failure, Status};
use crate::checkpoint::records::Port;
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
        match &self.io {
            Io::Listener(listener) => {
                Some(Port::Listener(listener.address, listener.settings.clone().into_iter().collect()))
            }
            Io::Datagrams(datagrams) => {
                let udp = &datagrams.udp;
                udp.peer_addr().map(Port::ConnectedUdp).or_else(|_| udp.local_addr().map(Port::BoundUdp)).ok()
            }
            _ => None,
        }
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
        let (purpose, address) = match port {
            Some(Port::Listener(address, _)) => (Purpose::Listen, address),
            Some(Port::BoundUdp(address)) => (Purpose::BindUdp, address),
            Some(Port::ConnectedUdp(address)) => (Purpose::ConnectUdp, address),
            None => {
                let closed = Socket::new(id, Io::Closed, owner, account.clone(), Charge::none(&account.sockets));
                let ended = Some(Status::CLOSED.because("the connection ended when the node was restored"));
                return Ok(Arc::new(Mutex::new(Socket { ended, place: None, ..closed })));
            }
        };
        let opening = Opening::new(purpose, Endpoint::Numeric(canonical(*address)), u64::MAX, frame_size);
        let socket = self.add_as(id, Io::Opening(Box::new(opening)), owner, account)?;
        let open = |socket: &mut Socket| {
            socket.advance(&self.registry);
            socket.check(owner)
        };
        self.with(&socket, outlet, open).map(|()| socket)
    }
}
