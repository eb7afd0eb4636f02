//! Looks up names. The system's resolver blocks, so each tenant, and each of the operator's families, has a few threads of
//! its own for it, which last only while there is work.

use std::collections::BTreeMap;
use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Account, Notifier, SocketId};

const THREADS: usize = 8;
const MAX_ADDRESSES: usize = 16;

#[derive(Default)]
pub struct Resolver(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: BTreeMap<SocketId, (String, u16)>,
    threads: usize,
}

impl Resolver {
    /// Drops the queued lookup of a socket that has closed.
    pub fn forget(&self, id: SocketId) {
        self.0.lock().waiting.remove(&id);
    }

    /// Takes the next lookup. If there is none, the calling thread is no longer counted, and must end.
    fn next(&self) -> Option<(SocketId, (String, u16))> {
        let mut state = self.0.lock();
        state.threads -= usize::from(state.waiting.is_empty());
        state.waiting.pop_first()
    }
}

pub fn look_up(account: &Arc<Account>, id: SocketId, name: (String, u16), notifier: &'static (impl Notifier + Sync)) {
    let mut state = account.resolver.0.lock();
    state.waiting.insert(id, name);
    if state.threads == THREADS {
        return;
    }
    let account = account.clone();
    let work = move || {
        while let Some((id, name)) = account.resolver.next() {
            let found: io::Result<_> = name.to_socket_addrs().map(|all| all.take(MAX_ADDRESSES).collect());
            let net = notifier.net();
            net.visit(id, notifier, |socket| socket.resolved(found, &net.registry));
        }
    };
    // If no thread can be started, the lookup waits for another lookup's thread, or for its deadline.
    state.threads += usize::from(std::thread::Builder::new().name("resolver".into()).spawn(work).is_ok());
}
