//! Takes a checkpoint. The node is paused while its records are handed to the writer, and goes on while the file reaches
//! the disk.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Node;
use super::context::Phase;
use super::family::{Blueprint, Family, Role};
use super::household::Household;
use super::imports::Timer;
use super::naming::OnLoss;
use super::pause::{Paused, Urgency};
use super::slot::{MoreTies, Ties};
use super::supervisor::{Supervisor, Ward};
use super::turn::Actor;
use crate::actor::envelope::Ticket;
use crate::actor::grants::Granted;
use crate::actor::lineage::Lineage;
use crate::checkpoint::Writer;
use crate::checkpoint::records::{self, Index, Record};
use crate::clock;

#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub actors: usize,
    pub bytes: u64,
    pub pause_seconds: f64,
}

impl Node {
    /// `timeout` is how long callbacks have to end.
    pub fn checkpoint(&self, file: &Path, timeout: Duration) -> Result<Saved> {
        self.checkpoint_and(file, timeout, Urgency::Polite, drop).map(|(saved, ())| saved)
    }

    /// `then` gets the pause once the state is copied. What it returns is kept while the file is written.
    pub(super) fn checkpoint_and<'a, T>(
        &'a self,
        file: &Path,
        timeout: Duration,
        urgency: Urgency,
        then: impl FnOnce(Paused<'a>) -> T,
    ) -> Result<(Saved, T)> {
        // An earlier cut must not replace a later one.
        let _alone = self.checkpoints.lock();
        ensure!(!self.stopping.load(Relaxed), "the node is stopping");
        let cannot_write = || format!("cannot write {}", file.display());
        let mut writer = Writer::create(file).with_context(cannot_write)?;
        let mut paused = self.pause(timeout, urgency).context("cannot take a checkpoint")?;
        // The pause may have waited for the very callback that failed.
        ensure!(
            !matches!(self.stop_request.get(), Some(Some(_))),
            "the node has failed, so it keeps its last checkpoint"
        );
        self.check_all_can_be_saved(&mut paused).context("cannot take a checkpoint")?;
        self.write_records(&mut paused, &mut writer).with_context(cannot_write)?;
        let (actors, pause_seconds) = (paused.actors.len(), paused.began.elapsed().as_secs_f64());
        let kept = then(paused);
        Ok((Saved { actors, bytes: writer.finish().with_context(cannot_write)?, pause_seconds }, kept))
    }

    fn check_all_can_be_saved(&self, paused: &mut Paused<'_>) -> Result<()> {
        for (&address, actor) in &mut paused.actors {
            if let Actor::Awake(instance) = actor
                && instance.live().is_none()
            {
                let fault =
                    "its module can change a table, drop a segment or keep a reference, or has too many globals";
                bail!("{} cannot be saved: {fault}", self.with_ties(address, |ties| ties.label()).unwrap_or_default());
            }
        }
        Ok(())
    }

    fn write_records(&self, paused: &mut Paused<'_>, writer: &mut Writer) -> io::Result<()> {
        let origins: BTreeSet<_> = paused.actors.keys().map(|address| address.origin_of().0).collect();
        writer.record(&Record::Node(records::Node {
            time: clock::now(),
            wall_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            settings: self.settings_text.clone(),
            lists_singletons: self.knows_singletons,
            folder: path_bytes(self.folder.clone()),
            is_clustered: self.remote.is_some(),
            actors: paused.actors.len(),
            origins: origins.into_iter().collect(),
            slots: self.directory.extent(),
            spawned: self.counters.spawned.load(Relaxed),
            last_socket: self.net.last_id.load(Relaxed),
        }))?;
        let mut saver = Saver { node: self, writer, seen: FxHashMap::default(), counts: FxHashMap::default() };
        let current = self.blueprints.read().clone();
        current.values().try_for_each(|blueprint| saver.blueprint(blueprint, true).map(drop))?;
        // A restore compiles all code before it lets the clock go on, so what actors share comes before the first of them.
        for pass in [Saver::shared_parts, Saver::image] {
            for (&address, actor) in &mut paused.actors {
                // No other thread takes a supervisor's lock during the pause, so the order of locks does not matter.
                let ties = self.slot(address).ties.lock();
                pass(&mut saver, actor, ties.as_ref().expect("it cannot end without its resident"))?;
            }
        }
        Ok(())
    }
}

/// Writes what actors share only once.
pub struct Saver<'a> {
    node: &'a Node,
    writer: &'a mut Writer,
    /// By where it is in memory. All of it lives until the pause ends.
    seen: FxHashMap<usize, Index>,
    counts: FxHashMap<std::mem::Discriminant<Record>, usize>,
}

fn ticket(ticket: &Ticket) -> records::Ticket {
    (ticket.caller.0, ticket.call)
}

fn grants(granted: &Granted) -> records::Grants {
    serde_json::to_string(granted).expect("they are text from a manifest")
}

fn path_bytes(path: PathBuf) -> serde_bytes::ByteBuf {
    path.into_os_string().into_vec().into()
}

impl Saver<'_> {
    fn once<T: ?Sized>(
        &mut self,
        shared: &Arc<T>,
        save: impl FnOnce(&mut Self) -> io::Result<Record>,
    ) -> io::Result<Index> {
        let place = Arc::as_ptr(shared).addr();
        if let Some(&index) = self.seen.get(&place) {
            return Ok(index);
        }
        let record = save(self)?;
        self.writer.record(&record)?;
        let count = self.counts.entry(std::mem::discriminant(&record)).or_default();
        *count += 1;
        Ok(*self.seen.entry(place).or_insert(*count - 1))
    }

    fn blueprint(&mut self, blueprint: &Arc<Blueprint>, is_current: bool) -> io::Result<Index> {
        let Blueprint { name, file, module, limits, granted, .. } = &**blueprint;
        let code = |this: &mut Self| {
            this.writer.part(module.source())?;
            Ok(Record::Code(records::Code {
                source: Vec::new(),
                stack: module.stack(),
                is_charged: module.is_charged(),
            }))
        };
        self.once(blueprint, |this| {
            Ok(Record::Module(records::Module {
                name: name.clone(),
                file: file.as_ref().and_then(|file| std::path::absolute(file).ok()).map(path_bytes),
                is_current,
                code: this.once(module, code)?,
                limits: limits.save(),
                grants: grants(granted),
            }))
        })
    }

    pub fn lineage(&mut self, Lineage(tallies): &Lineage) -> io::Result<Index> {
        self.once(tallies, |this| {
            let row = tallies.iter().map(|tally| {
                let (limit, has_ended) = tally.save();
                this.once(tally, |_| Ok(Record::Tally(records::Tally { limit, has_ended })))
            });
            row.collect::<io::Result<_>>().map(Record::Lineage)
        })
    }

    fn family(&mut self, family: &Arc<Family>) -> io::Result<Index> {
        self.once(family, |this| {
            Ok(Record::Family(records::Family {
                limits: family.limits.save(),
                lineage: this.lineage(&family.lineage)?,
            }))
        })
    }

    pub fn role(&mut self, role: &Arc<Role>) -> io::Result<Index> {
        self.once(role, |this| {
            Ok(Record::Role(records::Role {
                module: this.blueprint(&role.blueprint, false)?,
                limits: role.limits.save(),
                grants: role.grants.0.iter().map(|(module, granted)| (module.clone(), grants(granted))).collect(),
                family: this.family(&role.family)?,
            }))
        })
    }

    fn supervisor(&mut self, supervisor: &Arc<Supervisor>) -> io::Result<Index> {
        self.once(supervisor, |this| {
            let named = this.node.supervisors.read();
            let name = named.iter().find(|(_, known)| Arc::ptr_eq(known, supervisor)).map(|(name, _)| name.clone());
            Ok(Record::Supervisor(records::Supervisor { name, ..supervisor.save(this)? }))
        })
    }

    fn ward(&mut self, ward: &Ward) -> io::Result<(Index, u64)> {
        Ok((self.supervisor(&ward.supervisor)?, ward.key))
    }

    fn household(&mut self, household: &Arc<Household>) -> io::Result<Index> {
        self.once(household, |this| {
            Ok(Record::Subtree(records::Subtree {
                child: this.ward(&household.ward)?,
                head: household.head.0,
                outer: household.outer.as_ref().map(|outer| this.household(outer)).transpose()?,
            }))
        })
    }

    fn shared_parts(&mut self, actor: &mut Actor, ties: &Ties) -> io::Result<()> {
        self.references(actor, ties).map(drop)
    }

    /// An image that has only the actor's references to what it shares.
    fn references(&mut self, actor: &mut Actor, ties: &Ties) -> io::Result<records::Image> {
        let (context, ward) = (actor.context(), ties.more.as_ref().and_then(|more| more.ward.as_ref()));
        Ok(records::Image {
            role: self.role(&ties.role)?,
            supervised_by: ward.map(|ward| self.ward(ward)).transpose()?,
            subtree: ties.household.as_ref().map(|household| self.household(household)).transpose()?,
            supervisor: context.supervisor.as_ref().map(|supervisor| self.supervisor(supervisor)).transpose()?,
            descent: context.descent.as_ref().map(|descent| self.lineage(descent.parent())).transpose()?,
            lineage: context.lineage.as_ref().map(|lineage| self.lineage(lineage)).transpose()?,
            ..records::Image::default()
        })
    }

    fn image(&mut self, actor: &mut Actor, ties: &Ties) -> io::Result<()> {
        let (node, references) = (self.node, self.references(actor, ties)?);
        let part = |bytes: &[u8]| self.writer.part(bytes);
        let instance = match actor {
            Actor::Awake(instance) => instance.live().map(|live| live.export(part)),
            Actor::Dormant(context) => context.snapshot.as_ref().map(|snapshot| snapshot.export(part)),
        };
        let (context, none) = (actor.context(), MoreTies::default());
        let more = ties.more.as_deref().unwrap_or(&none);
        let mut mailbox = node.slot(ties.address).mailbox.save().unwrap_or_default();
        context.cut_remote_ties(ties, &mut mailbox);
        let name = |name: &Arc<str>| records::Name {
            text: name.to_string(),
            has_passed_on: node.names.lookup(name) != Some(ties.address),
            on_loss: more.on_loss.get(name).map(|action| match *action {
                OnLoss::Tell(call) => records::OnLoss::Tell(call),
                OnLoss::End => records::OnLoss::End,
            }),
        };
        let is_here = |watcher: &&Ticket| watcher.caller != node.directory.origin() && node.is_local(watcher.caller);
        self.writer.actor(Box::new(records::Image {
            address: ties.address.0,
            serial: ties.serial,
            parent: ties.parent.0,
            names: more.names.iter().map(name).collect(),
            children: more.children.iter().filter(|&&child| node.is_local(child)).map(|child| child.0).collect(),
            watchers: more.watchers.iter().filter(is_here).map(ticket).collect(),
            phase: match context.phase {
                Phase::Unborn => records::Phase::Unborn,
                Phase::Starting => records::Phase::Starting,
                Phase::Started | Phase::Upgrading => records::Phase::Started,
                Phase::Stopping => records::Phase::Stopping,
            },
            is_holding: context.holding,
            is_finishing: context.is_finishing,
            starter: context.starter.as_ref().map(ticket),
            mailbox,
            calls: context.calls.save(),
            requests: context.owed.save(ticket),
            timers: context.timers.save(Timer::save),
            watches: context
                .watches
                .as_ref()
                .map(|all| all.save(|watch| (watch.whom.0, watch.tag)))
                .unwrap_or_default(),
            sockets: context.save_sockets().unwrap_or_default(),
            subscriptions: context.subscriptions().map(ToString::to_string).collect(),
            memory_size: context.memory,
            table_elements: context.table_elements,
            instance: instance.transpose()?,
            ..references
        }))
    }
}
