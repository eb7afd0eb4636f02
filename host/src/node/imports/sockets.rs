//! An actor's sockets. It can name only those in its own table.

use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::actor::address::Address;
use crate::actor::endpoint::Endpoint;
use crate::actor::failure::{Failure, Status};
use crate::actor::grants::Deed;
use crate::actor::table::{MOST_ENTRIES, Table};
use crate::checkpoint::records;
use crate::clock;
use crate::log::{Level, Speaker};
use crate::net::{Framing, Interest, Opening, Outlet, Purpose, Setting, Shared, Socket, SocketId};
use crate::node::Node;
use crate::node::context::Context;
use crate::sandbox::host::{Outcome, Sockets};

/// What a socket costs the actor that holds it, with the free part of its buffers.
const SOCKET_BYTES: usize = 2560;

/// One for each interest.
const WAITS_PER_SOCKET: usize = 4;

const FRAME_SIZE: usize = 64 << 10;

#[derive(Default)]
pub struct Held {
    sockets: FxHashMap<SocketId, Shared>,
    /// The guest's tag for each socket event that it has asked for.
    waits: Table<u64>,
    /// Each socket that it has given up has a clone, until another actor has taken it.
    offers: Arc<()>,
}

impl Held {
    fn count(&self) -> usize {
        self.sockets.len() + Arc::strong_count(&self.offers) - 1
    }

    pub fn release(self, actor: Address, node: &Node) {
        self.sockets.values().for_each(|socket| node.net.with(socket, node, |socket| socket.release(actor)));
    }
}

fn no_such_socket() -> Failure {
    Status::CLOSED.because("this actor has no such socket")
}

fn unknown(what: &str, number: impl std::fmt::Display) -> Failure {
    Status::INVALID.because(format!("the {what} {number} is not known"))
}

impl Context {
    /// Returns the guest's tag.
    pub(in crate::node) fn socket_event(&mut self, wait: u64) -> Option<u64> {
        self.sockets.as_mut()?.waits.remove(wait, &mut self.charge)
    }

    /// The events that it has asked for then find nothing.
    pub(in crate::node) fn forget_socket_waits(&mut self) {
        if let Some(held) = &mut self.sockets {
            drop(held.waits.drain(&mut self.charge));
        }
    }

    pub(in crate::node) fn save_sockets(&self) -> Option<records::Sockets> {
        let Held { sockets, waits, .. } = self.sockets.as_deref()?;
        let held = sockets.iter().map(|(id, socket)| (id.0, socket.lock().save(self.address))).collect();
        Some(records::Sockets { held, waits: waits.save(|&tag| tag) })
    }

    /// Each event that the actor has asked for comes at once.
    pub(in crate::node) fn restore_sockets(&mut self, saved: records::Sockets) -> Outcome {
        let (node, me) = (self.node.clone(), self.address);
        let tell = |wait, tag| {
            node.tell(me, wait);
            tag
        };
        self.sockets.get_or_insert_default().waits = Table::restore(saved.waits, &mut self.charge, tell);
        let frame_size = FRAME_SIZE.min(self.role.limits.message_size.0);
        for (id, port) in saved.held {
            let socket =
                node.net.restore(SocketId(id), port.as_ref(), frame_size, me, &self.role.family.net, &*node)?;
            self.sockets.get_or_insert_default().sockets.insert(SocketId(id), socket);
            self.charge.grow_regardless(SOCKET_BYTES);
            if let Some(records::PortKind::Listener(settings)) = port.map(|port| port.kind)
                && self.check(id).is_ok()
            {
                settings.into_iter().try_for_each(|(setting, value)| self.configure(id, setting, value))?;
            }
        }
        Ok(())
    }

    fn with_socket<T>(&self, id: u64, act: impl FnOnce(&mut Socket) -> Outcome<T>) -> Outcome<T> {
        let socket =
            self.sockets.as_ref().and_then(|held| held.sockets.get(&SocketId(id))).ok_or_else(no_such_socket)?;
        self.node.net.with(socket, &*self.node, act)
    }

    /// Gets one more socket, within the limits.
    fn hold_socket(&mut self, get: impl FnOnce(&Self) -> Outcome<(SocketId, Shared)>) -> Outcome<u64> {
        let count = self.sockets.get_or_insert_default().count();
        self.hold_beside(count, get)
    }

    fn hold_beside(&mut self, others: usize, get: impl FnOnce(&Self) -> Outcome<(SocketId, Shared)>) -> Outcome<u64> {
        if others >= self.role.limits.sockets.0 {
            return Err(Failure::limit("sockets", self.role.limits.sockets));
        }
        self.charge.grow(SOCKET_BYTES)?;
        let (id, socket) = get(self).inspect_err(|_| self.charge.shrink(SOCKET_BYTES))?;
        if self.sockets.get_or_insert_default().sockets.insert(id, socket).is_some() {
            self.charge.shrink(SOCKET_BYTES);
        }
        Ok(id.0)
    }

    fn forget_socket(&mut self, id: u64) {
        let sockets = &mut self.sockets.get_or_insert_default().sockets;
        sockets.remove(&SocketId(id));
        if sockets.len() < sockets.capacity() / 8 {
            sockets.shrink_to_fit();
        }
        self.charge.shrink(SOCKET_BYTES);
    }
}

impl Sockets for Context {
    fn open(&mut self, purpose: u32, address: &str, timeout: u64) -> Outcome<u64> {
        let endpoint = Endpoint::parse(address)?;
        let (purpose, deed) = match purpose {
            1 => (Purpose::Listen, Deed::Listen(&endpoint)),
            2 => (Purpose::Connect, Deed::Connect(&endpoint)),
            3 => (Purpose::BindUdp, Deed::Listen(&endpoint)),
            4 => (Purpose::ConnectUdp, Deed::Connect(&endpoint)),
            _ => return Err(unknown("purpose", purpose)),
        };
        self.role.grants.check(deed)?;
        // The stop frees the ports of listeners that a checkpoint still has.
        if purpose == Purpose::Listen && self.node.is_stop_requested() {
            return Err(Status::STOPPING.because("the node is stopping"));
        }
        let limits = &self.role.limits;
        let deadline = clock::now().saturating_add(if timeout == 0 { limits.call_timeout.0 } else { timeout });
        let opening = Opening::new(purpose, endpoint, deadline, FRAME_SIZE.min(limits.message_size.0));
        self.hold_socket(|this| this.node.net.open(opening, this.address, &this.role.family.net, &this.node))
    }

    fn check(&mut self, socket: u64) -> Outcome {
        self.with_socket(socket, |socket| socket.check(self.address))
    }

    /// A peer must not be able to make this fail, so one connection too many is closed and logged.
    fn accept(&mut self, listener: u64) -> Outcome<u64> {
        let accepted = self.with_socket(listener, |socket| socket.accept(self.address))?;
        let peer = accepted.peer;
        self.hold_socket(|this| this.node.net.adopt(accepted, this.address, &this.role.family.net)).map_err(|failure| {
            self.log_line(Level::Warn, Speaker::About, format_args!("refused a connection from {peer}: {failure}"));
            Status::NOT_READY.because("a connection was refused")
        })
    }

    fn read(&mut self, socket: u64, room: &mut [u8]) -> Outcome<(usize, SocketAddr)> {
        self.with_socket(socket, |socket| socket.read(self.address, room))
    }

    fn write(&mut self, socket: u64, bytes: &[u8]) -> Outcome<usize> {
        let most = self.role.limits.message_size;
        self.with_socket(socket, |socket| {
            if bytes.len() > most.0 && socket.is_framed() {
                return Err(Failure::limit("message_size", most));
            }
            socket.write(self.address, bytes)
        })
    }

    fn send_to(&mut self, socket: u64, to: SocketAddr, bytes: &[u8]) -> Outcome<usize> {
        let granted = || self.role.grants.check(Deed::Connect(&Endpoint::Numeric(to)));
        self.with_socket(socket, |socket| socket.send_to(self.address, to, bytes, granted))
    }

    fn notify(&mut self, socket: u64, interest: u32, tag: u64) -> Outcome {
        let interests = [Interest::Nothing, Interest::Readable, Interest::Writable, Interest::Closed];
        let interest = *interests.get(interest as usize).ok_or_else(|| unknown("interest", interest))?;
        let Held { sockets, waits, .. } = &mut **self.sockets.as_mut().ok_or_else(no_such_socket)?;
        let socket = sockets.get(&SocketId(socket)).ok_or_else(no_such_socket)?;
        // Events for sockets that have closed may still be on their way, so a low limit leaves some slack.
        if waits.len() >= (WAITS_PER_SOCKET * self.role.limits.sockets.0).clamp(1024, MOST_ENTRIES) {
            return Err(Failure::limit("sockets", "too many socket events are on their way"));
        }
        let wait = waits.insert(tag, &mut self.charge)?;
        self.node.net.with(socket, &*self.node, |socket| socket.notify(self.address, interest, wait));
        Ok(())
    }

    fn configure(&mut self, socket: u64, setting: u32, value: u64) -> Outcome {
        let (size, most) = (value as usize, self.role.limits.message_size);
        let change = match (setting, value) {
            (1, _) => Setting::NoDelay(value != 0),
            (2, _) => Setting::KeepAlive(value),
            (3, _) => Setting::Idle(value),
            (4, 0) => Setting::Framing(None),
            (4, 1) => Setting::Framing(Some(Framing::Lines)),
            (4, 2 | 4) => Setting::Framing(Some(Framing::Length(size))),
            (4, _) => return Err(unknown("framing", value)),
            (5, _) if size > most.0 => return Err(Failure::limit("message_size", most)),
            (5, _) => Setting::FrameSize(size),
            (6, _) => Setting::Connections(size),
            _ => return Err(unknown("setting", setting)),
        };
        self.with_socket(socket, |socket| {
            socket.configure(self.address, change).map(|()| socket.remember(setting, value))
        })
    }

    fn address(&mut self, socket: u64, of_peer: bool) -> Outcome<SocketAddr> {
        self.with_socket(socket, |socket| socket.address(self.address, of_peer))
    }

    fn shut_down(&mut self, socket: u64) -> Outcome {
        self.with_socket(socket, |socket| socket.shut_down(self.address))
    }

    fn close(&mut self, id: u64) -> Outcome {
        self.with_socket(id, |socket| {
            socket.release(self.address);
            Ok(())
        })?;
        self.forget_socket(id);
        Ok(())
    }

    fn offer(&mut self, id: u64, keep: bool) -> Outcome<u64> {
        let secret = getrandom::u64().map_err(|error| Status::NETWORK.because(format!("no randomness: {error}")))? >> 1;
        let offers = self.sockets.get_or_insert_default().offers.clone();
        self.with_socket(id, |socket| socket.offer(self.address, keep, secret, &offers))?;
        if !keep {
            self.forget_socket(id);
        }
        Ok(secret)
    }

    fn claim(&mut self, id: u64, secret: u64) -> Outcome {
        let gone = || Status::CLOSED.because("the socket has been taken, or has closed");
        let claim = |this: &Self| {
            let (net, account) = (&this.node.net, &this.role.family.net);
            let socket = net.get(SocketId(id)).ok_or_else(gone)?;
            let taken = net.with(&socket, &*this.node, |socket| socket.claim(this.address, secret, account))?;
            if taken { Ok((SocketId(id), socket)) } else { Err(gone()) }
        };
        // It may be taking back an offer of its own, so those do not count here.
        let held = self.sockets.get_or_insert_default().sockets.len();
        self.hold_beside(held, claim).map(drop)
    }
}
