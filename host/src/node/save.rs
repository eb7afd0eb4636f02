//! Takes a checkpoint. The node is paused while its state is copied, and goes on while that is written.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result, ensure};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Node;
use super::context::Phase;
use super::family::{Blueprint, Family, Role};
use super::household::Household;
use super::imports::Timer;
use super::pause::Paused;
use super::slot::{MoreTies, Ties};
use super::supervisor::{Supervisor, Ward};
use super::turn::Actor;
use crate::actor::envelope::Ticket;
use crate::actor::grants::Granted;
use crate::actor::lineage::Lineage;
use crate::checkpoint::records::{self, Cut, Index};
use crate::sandbox::Snapshot;
use crate::{checkpoint, clock};

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub actors: usize,
    pub bytes: usize,
    pub pause_seconds: f64,
}

impl Node {
    /// `timeout` is how long callbacks have to end.
    pub fn checkpoint(&self, file: &Path, timeout: Duration) -> Result<Saved> {
        self.checkpoint_and(file, timeout, drop).map(|(saved, ())| saved)
    }

    /// `then` gets the pause once the state is copied. What it returns is kept while the file is written.
    pub(super) fn checkpoint_and<'a, T>(
        &'a self,
        file: &Path,
        timeout: Duration,
        then: impl FnOnce(Paused<'a>) -> T,
    ) -> Result<(Saved, T)> {
        // An earlier cut must not replace a later one.
        let (_alone, began) = (self.checkpoints.lock(), Instant::now());
        ensure!(!self.stopping.load(Relaxed), "the node is stopping");
        let mut paused = self.pause(timeout).context("cannot take a checkpoint")?;
        // The pause may have waited for the very callback that failed.
        ensure!(
            !matches!(self.stop_request.get(), Some(Some(_))),
            "the node has failed, so it keeps its last checkpoint"
        );
        let cut = self.cut(&mut paused).context("cannot take a checkpoint")?;
        let (kept, pause_seconds) = (then(paused), began.elapsed().as_secs_f64());
        Ok((Saved { actors: cut.actors.len(), bytes: checkpoint::write(&cut, file)?, pause_seconds }, kept))
    }

    fn cut(&self, paused: &mut Paused<'_>) -> Result<Cut> {
        let cut = Cut {
            time: clock::now(),
            settings: self.settings_text.clone(),
            wall_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            folder: self.folder.clone().into(),
            slots: self.directory.extent(),
            spawned: self.counters.spawned.load(Relaxed),
            last_socket: self.net.last_id.load(Relaxed),
            more: records::More { is_of_a_cluster: self.remote.is_some(), ..Default::default() },
            ..Cut::default()
        };
        let (mut saver, named) = (Saver { cut, seen: FxHashMap::default() }, self.blueprints.read().clone());
        saver.cut.named = named.values().map(|blueprint| saver.blueprint(blueprint)).collect();
        for (&address, actor) in &mut paused.actors {
            let slot = self.slot(address);
            // No other thread takes a supervisor's lock during the pause, so the order of locks does not matter.
            let ties = slot.ties.lock();
            let (ties, mut mailbox) =
                ties.as_ref().zip(slot.mailbox.save()).expect("it cannot end without its resident");
            actor.context().cut_remote_ties(ties, &mut mailbox);
            for topic in actor.context().subscriptions() {
                saver.cut.more.subscriptions.entry(address.0).or_default().push(topic.to_string());
            }
            let saved = saver.actor(actor, ties, mailbox);
            let fault = "its module can change a table, drop a segment or keep a reference, or has too many globals";
            saver.cut.actors.push(saved.with_context(|| format!("{} cannot be saved: {fault}", ties.label()))?);
        }
        Ok(saver.cut)
    }
}

/// Writes what actors share only once.
pub struct Saver {
    cut: Cut,
    /// By where it is in memory. All of it lives until the pause ends.
    seen: FxHashMap<usize, Index>,
}

fn ticket(ticket: &Ticket) -> records::Ticket {
    (ticket.caller.0, ticket.call)
}

fn grants(granted: &Granted) -> records::Grants {
    serde_json::to_string(granted).expect("they are text from a manifest")
}

impl Saver {
    fn once<T: ?Sized, R>(
        &mut self,
        shared: &Arc<T>,
        list: fn(&mut Cut) -> &mut Vec<R>,
        save: impl FnOnce(&mut Self) -> R,
    ) -> Index {
        let place = Arc::as_ptr(shared).addr();
        self.seen.get(&place).copied().unwrap_or_else(|| {
            let record = save(self);
            let list = list(&mut self.cut);
            list.push(record);
            *self.seen.entry(place).or_insert(list.len() - 1)
        })
    }

    fn blueprint(&mut self, blueprint: &Arc<Blueprint>) -> Index {
        let Blueprint { name, file, module, limits, granted, .. } = &**blueprint;
        let code = |_: &mut Self| records::Module { source: module.source().into(), stack: module.stack() };
        let save = |this: &mut Self| records::Blueprint {
            name: name.clone(),
            file: file.as_ref().and_then(|file| std::path::absolute(file).ok()).map(Into::into),
            module: this.once(module, |cut| &mut cut.modules, code),
            limits: limits.save(),
            grants: grants(granted),
        };
        self.once(blueprint, |cut| &mut cut.blueprints, save)
    }

    pub fn lineage(&mut self, Lineage(tallies): &Lineage) -> Index {
        let save = |this: &mut Self| {
            tallies.iter().map(|tally| this.once(tally, |cut| &mut cut.tallies, |_| tally.save())).collect()
        };
        self.once(tallies, |cut| &mut cut.lineages, save)
    }

    fn family(&mut self, family: &Arc<Family>) -> Index {
        self.once(family, |cut| &mut cut.families, |this| (family.limits.save(), this.lineage(&family.lineage)))
    }

    pub fn role(&mut self, role: &Arc<Role>) -> Index {
        let save = |this: &mut Self| records::Role {
            blueprint: this.blueprint(&role.blueprint),
            limits: role.limits.save(),
            grants: role.grants.0.iter().map(|(module, granted)| (module.clone(), grants(granted))).collect(),
            family: this.family(&role.family),
        };
        self.once(role, |cut| &mut cut.roles, save)
    }

    fn supervisor(&mut self, supervisor: &Arc<Supervisor>) -> Index {
        self.once(supervisor, |cut| &mut cut.supervisors, |this| supervisor.save(this))
    }

    fn ward(&mut self, ward: &Ward) -> (Index, u64) {
        (self.supervisor(&ward.supervisor), ward.key)
    }

    fn household(&mut self, household: &Arc<Household>) -> Index {
        let save = |this: &mut Self| records::Household {
            ward: this.ward(&household.ward),
            head: household.head.0,
            outer: household.outer.as_ref().map(|outer| this.household(outer)),
        };
        self.once(household, |cut| &mut cut.households, save)
    }

    /// Returns nothing if its instance has state that is out of reach.
    fn actor(&mut self, actor: &mut Actor, ties: &Ties, mailbox: records::Mailbox) -> Option<records::Actor> {
        let snapshot = match actor {
            Actor::Awake(instance) => Some(instance.snapshot(usize::MAX)?.save()),
            Actor::Dormant(context) => context.snapshot.as_ref().map(Snapshot::save),
        };
        let (context, none) = (actor.context(), MoreTies::default());
        let more = ties.more.as_deref().unwrap_or(&none);
        let origin = context.node.directory.origin();
        Some(records::Actor {
            address: ties.address.0,
            role: self.role(&ties.role),
            serial: ties.serial,
            parent: ties.parent.0,
            names: more
                .names
                .iter()
                .map(|name| (name.to_string(), context.node.names.lookup(name) == Some(ties.address)))
                .collect(),
            children: more
                .children
                .iter()
                .filter(|&&child| context.node.is_local(child))
                .map(|child| child.0)
                .collect(),
            watchers: more
                .watchers
                .iter()
                .filter(|watcher| watcher.caller != origin && context.node.is_local(watcher.caller))
                .map(ticket)
                .collect(),
            ward: more.ward.as_ref().map(|ward| self.ward(ward)),
            household: ties.household.as_ref().map(|household| self.household(household)),
            supervisor: context.supervisor.as_ref().map(|supervisor| self.supervisor(supervisor)),
            descent: context.descent.as_ref().map(|descent| self.lineage(descent.parent())),
            lineage: context.lineage.as_ref().map(|lineage| self.lineage(lineage)),
            phase: match context.phase {
                Phase::Unborn => records::Phase::Unborn,
                Phase::Starting => records::Phase::Starting,
                Phase::Started | Phase::Upgrading => records::Phase::Started,
                Phase::Stopping => records::Phase::Stopping,
            },
            holding: context.holding,
            starter: context.starter.as_ref().map(ticket),
            mailbox,
            calls: context.calls.save(),
            owed: context.owed.save(ticket),
            timers: context.timers.save(Timer::save),
            watches: context.watches.as_ref().map(|watches| watches.save(|watch| (watch.whom.0, watch.tag))),
            sockets: context.save_sockets(),
            memory: context.memory,
            table_elements: context.table_elements,
            snapshot,
        })
    }
}
