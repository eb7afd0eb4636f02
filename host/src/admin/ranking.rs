//! The actors that lead by each measure. One pass finds them, and keeps three numbers for each slot.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use serde::{Deserialize, Serialize};

use super::inspect::{ActorReport, Stats, report, stats};
use super::usage::{Usage, usage};
use crate::actor::address::Address;
use crate::application::Tenant;
use crate::clock::{self, SECOND};
use crate::registry::Slot;
use crate::runtime::{RunToken, Runtime};

/// So many leaders by each measure are reported.
const LEADERS: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct TopView {
    pub stats: Stats,
    pub messages_a_second: f64,
    pub workers: Vec<WorkerLoad>,
    pub actors: Vec<ActorLoad>,
    /// The busiest come first.
    #[serde(default)]
    pub tenants: Vec<TenantLoad>,
}

#[derive(Serialize, Deserialize)]
pub struct TenantLoad {
    pub name: String,
    pub usage: Usage,
    /// How many workers it has kept busy.
    pub busy: f64,
    pub messages_a_second: f64,
}

#[derive(Serialize, Deserialize)]
pub struct WorkerLoad {
    /// The part of the time that it spent in turns.
    pub busy: f64,
    pub queued: usize,
}

#[derive(Serialize, Deserialize)]
pub struct ActorLoad {
    pub actor: ActorReport,
    pub busy: f64,
    pub messages_a_second: f64,
}

/// What the meters said at the last look.
#[derive(Default)]
pub struct Ranking {
    /// If set, no other tenant is looked at.
    only: Option<&'static Tenant>,
    tenants: BTreeMap<String, Usage>,
    time: u64,
    messages: u64,
    workers: Vec<u64>,
    actors: Vec<Reading>,
}

#[derive(Clone, Copy, Default)]
struct Reading {
    address: Address,
    busy_time: u64,
    messages: u64,
}

impl Reading {
    /// Returns its busy time and messages since the last reading, and its mail and memory.
    fn renew(&mut self, slot: &Slot<RunToken>) -> Option<[u64; 4]> {
        let (address, (mail, _)) = (slot.read(|actor| actor.address)?, slot.mailbox.inspect()?);
        let now = Self { address, busy_time: slot.meters.busy_time.get(), messages: slot.meters.messages.get() };
        let then = Some(std::mem::replace(self, now)).filter(|then| then.address == address).unwrap_or_default();
        let since = |now: u64, then| now.saturating_sub(then);
        Some([
            since(now.busy_time, then.busy_time),
            since(now.messages, then.messages),
            mail.into(),
            slot.meters.memory.get(),
        ])
    }
}

impl Ranking {
    pub fn new(only: Option<&'static Tenant>) -> Self {
        Self { only, ..Self::default() }
    }

    /// Rates are those since the last look, or for the first since the node started.
    pub fn look(&mut self, runtime: &Runtime) -> TopView {
        let (now, stats) = (clock::now(), stats(runtime));
        let elapsed = (now - std::mem::replace(&mut self.time, now)).max(1) as f64;
        let (share, rate) =
            (|time: u64| (time as f64 / elapsed).min(1.0), |count: u64| count as f64 * SECOND as f64 / elapsed);
        self.workers.resize(runtime.workers.len(), 0);
        let worker = |(index, then): (usize, &mut u64)| {
            let now = runtime.workers[index].busy_time.get();
            WorkerLoad {
                busy: share(now - std::mem::replace(then, now)),
                queued: runtime.local().scheduler.queued(index),
            }
        };
        let workers = self.workers.iter_mut().enumerate().map(worker).collect();
        let actor = |(address, [busy_time, messages, ..]): (Address, [u64; 4])| {
            let actor =
                report(runtime.registry().slot(address)).filter(|actor| actor.address == address.to_string())?;
            Some(ActorLoad { actor, busy: share(busy_time), messages_a_second: rate(messages) })
        };
        let actors = self.leaders(runtime).into_iter().filter_map(actor).collect();
        let messages = stats.messages - std::mem::replace(&mut self.messages, stats.messages);
        let before = std::mem::replace(&mut self.tenants, usage(runtime));
        let load = |(name, usage): (&String, &Usage)| {
            let (cpu_seconds, messages) = before.get(name).map_or((0.0, 0), |then| (then.cpu_seconds, then.messages));
            let busy = (usage.cpu_seconds - cpu_seconds) * SECOND as f64 / elapsed;
            let messages_a_second = rate(usage.messages.saturating_sub(messages));
            TenantLoad { name: name.clone(), usage: usage.clone(), busy, messages_a_second }
        };
        let shown = self.tenants.iter().filter(|(name, _)| self.only.is_none_or(|only| *only.name == **name));
        let mut tenants: Vec<_> = shown.map(load).collect();
        tenants.sort_by(|a, b| b.busy.total_cmp(&a.busy));
        tenants.truncate(LEADERS);
        TopView { stats, messages_a_second: rate(messages), workers, actors, tenants }
    }

    fn leaders(&mut self, runtime: &Runtime) -> BTreeMap<Address, [u64; 4]> {
        let mut boards: [BinaryHeap<Reverse<(u64, _, _)>>; 4] = Default::default();
        for (index, slot) in runtime.registry().slots().enumerate() {
            self.actors.resize(self.actors.len().max(index + 1), Reading::default());
            let is_shown = self.only.is_none_or(|only| slot.read(|actor| actor.role.tenant() == only) == Some(true));
            let Some(measures) = self.actors[index].renew(slot).filter(|_| is_shown) else { continue };
            for (board, measure) in boards.iter_mut().zip(measures) {
                if board.len() == LEADERS && board.peek().is_some_and(|&Reverse((least, ..))| least < measure) {
                    board.pop();
                }
                if board.len() < LEADERS {
                    board.push(Reverse((measure, self.actors[index].address, measures)));
                }
            }
        }
        boards.into_iter().flatten().map(|Reverse((_, address, measures))| (address, measures)).collect()
    }
}
