//! Starts the actors that other nodes ask for. A spawn waits out a checkpoint's pause, so this has a thread of its own.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::actor::budget::Charge;
use crate::actor::envelope::Payload;
use crate::actor::failure::{Outcome, Reason};
use crate::application::{Role, Tenant};
use crate::cluster::{Frame, Peer, Spawn};
use crate::delivery::Sender;
use crate::runtime::{self, ACTOR_BYTES, NewActor, Runtime};

struct Queued {
    peer: Arc<Peer>,
    tenant: &'static Tenant,
    spawn: Spawn,
    args: Box<[u8]>,
    _charge: Charge,
}

#[derive(Default)]
pub struct SpawnQueue {
    queue: Mutex<VecDeque<Queued>>,
    has_more: Condvar,
}

impl SpawnQueue {
    pub(super) fn push(&self, peer: &Arc<Peer>, from: Sender<'_>, spawn: Spawn, args: &[u8]) -> Outcome {
        let _charge = Charge::new(from.budget, ACTOR_BYTES + spawn.text_bytes() + args.len())?;
        self.queue.lock().push_back(Queued {
            peer: peer.clone(),
            tenant: from.tenant,
            spawn,
            args: args.into(),
            _charge,
        });
        self.has_more.notify_one();
        Ok(())
    }

    /// The loop of the thread.
    pub fn run(&self, runtime: &'static Runtime) -> ! {
        loop {
            let mut queue = self.queue.lock();
            self.has_more.wait_while(&mut queue, |queue| queue.is_empty());
            let all = std::mem::take(&mut *queue);
            drop(queue);
            for queued in all {
                if let Err(failure) = start(runtime, &queued) {
                    runtime.delivery().fail(queued.spawn.from, runtime.registry().origin(), &failure);
                }
            }
        }
    }
}

fn start(runtime: &'static Runtime, Queued { peer, tenant, spawn, args, .. }: &Queued) -> Outcome {
    let module = tenant.module(&spawn.module)?;
    let (role, descent) = match &spawn.heritage {
        Some(heritage) => {
            let role = runtime.branches.role_of_child(&module, heritage, tenant)?;
            let descent = role.family.lineage.add_child()?;
            (role, Some(descent))
        }
        // An operator's actor founds a family.
        None => (Role::founder(module, None, tenant), None),
    };
    let (name, args, parent) = (spawn.name.as_deref(), Payload { format: spawn.format, body: args }, spawn.from.caller);
    let _no_pause = runtime.pause.hold_off();
    let (child, token) = runtime::spawn(
        runtime,
        NewActor { role, name, args, starter: Some(spawn.from), parent, descent, supervisor: None },
    )?;
    if spawn.is_linked {
        runtime.registry().set_has_remote_parent(child);
    }
    peer.tell(&Frame::Spawned { to: spawn.from, child }, &[]);
    if peer.with(|in_flight| in_flight.dependents.extend(spawn.is_linked.then_some(child))).is_none() {
        runtime.local().kill(child, Reason::ParentEnded.because("node down"));
    }
    runtime.local().scheduler.submit(token);
    Ok(())
}
