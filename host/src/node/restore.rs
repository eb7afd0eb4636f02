//! Fills a new node from a checkpoint, before its threads start. Every actor begins hibernated. The file
//! has passed its checksum, and is trusted as a manifest is.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context as _, Result};

use super::Node;
use super::context::{Context, Phase};
use super::family::{Blueprint, Family, Role};
use super::household::Household;
use super::imports::Watch;
use super::post::Due;
use super::slot::{MoreTies, Ties};
use super::spawn::ACTOR_BYTES;
use super::supervisor::{Supervisor, Ward};
use super::turn::Actor;
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::calls::Calls;
use crate::actor::envelope::Ticket;
use crate::actor::grants::Grants;
use crate::actor::limits::Limits;
use crate::actor::lineage::{Lineage, Tally};
use crate::actor::table::Table;
use crate::actor::{names, topics};
use crate::checkpoint::records::{self, Cut, Index};
use crate::clock;
use crate::sandbox::Snapshot;

const MALFORMED: &str = "it is malformed";

/// What actors share, in the order of the checkpoint's lists.
#[derive(Default)]
pub struct Shared {
    pub lineages: Vec<Lineage>,
    pub roles: Vec<Arc<Role>>,
    supervisors: Vec<Arc<Supervisor>>,
    households: Vec<Arc<Household>>,
}

impl Shared {
    fn ward(&self, (supervisor, key): (Index, u64)) -> Ward {
        Ward { supervisor: self.supervisors[supervisor].clone(), key }
    }
}

fn ticket((caller, call): records::Ticket) -> Ticket {
    Ticket { caller: Address(caller), call }
}

impl Node {
    pub(super) fn restore(self: &Arc<Self>, mut cut: Cut) -> Result<()> {
        let living: Vec<_> = cut.actors.iter().map(|actor| Address(actor.address)).collect();
        self.directory.restore(cut.slots, &living);
        self.counters.spawned.store(cut.spawned, Relaxed);
        self.net.last_id.store(cut.last_socket, Relaxed);
        let mut shared = self.restore_roles(&mut cut)?;
        for saved in cut.supervisors {
            shared.supervisors.push(Supervisor::restore(saved, &shared).context(MALFORMED)?);
        }
        for records::Household { ward, head, outer } in cut.households {
            let outer = outer.map(|outer| shared.households[outer].clone());
            shared.households.push(Household::new(self, shared.ward(ward), Address(head), outer));
        }
        // Compiling is over, so that takes nothing from any deadline.
        clock::resume_from(cut.time);
        for actor in cut.actors {
            let topics = cut.more.subscriptions.remove(&actor.address).unwrap_or_default();
            self.restore_actor(actor, topics, &shared)?;
        }
        shared.supervisors.iter().for_each(|supervisor| supervisor.resume(self));
        Ok(())
    }

    fn restore_roles(&self, cut: &mut Cut) -> Result<Shared> {
        let compile = |module: &records::Module| self.sandbox.load(Path::new(""), &module.source, module.stack);
        let modules = cut.modules.iter().map(compile).collect::<Result<Vec<_>>>()?;
        let blueprint = |records::Blueprint { name, file, module, limits, grants }| {
            let (module, departed) = (modules[module].clone(), self.ledger.of(&name));
            let (limits, granted) = (Limits::restore(&limits), serde_json::from_str(&grants)?);
            Ok(Arc::new(Blueprint { name, file: file.map(Into::into), module, limits, granted, departed }))
        };
        let blueprints = cut.blueprints.drain(..).map(blueprint).collect::<Result<Vec<_>>>()?;
        let named = cut.named.iter().map(|&index| (blueprints[index].name.clone(), blueprints[index].clone()));
        self.blueprints.write().extend(named);
        let tallies: Vec<_> = cut.tallies.drain(..).map(Tally::new).collect();
        let lineage = |row: &Vec<Index>| Lineage(row.iter().map(|&index| tallies[index].clone()).collect());
        let lineages: Vec<_> = cut.lineages.iter().map(lineage).collect();
        let family =
            |(limits, lineage): (_, Index)| Family::new(Limits::restore(&limits), lineages[lineage].clone(), self);
        let families: Vec<_> = cut.families.drain(..).map(family).collect();
        let role = |records::Role { blueprint, limits, grants, family }| {
            let layers = grants.into_iter().map(|(module, granted)| Ok((module, serde_json::from_str(&granted)?)));
            let grants = Grants(layers.collect::<Result<_>>()?);
            Ok(Role::new(blueprints[blueprint].clone(), Limits::restore(&limits), grants, families[family].clone()))
        };
        Ok(Shared { roles: cut.roles.drain(..).map(role).collect::<Result<_>>()?, lineages, ..Shared::default() })
    }

    fn restore_ties(saved: &records::Actor, shared: &Shared) -> Ties {
        let (address, role) = (Address(saved.address), shared.roles[saved.role].clone());
        let household = saved.household.map(|index| shared.households[index].clone());
        let mut ties =
            Ties { address, role, serial: saved.serial, parent: Address(saved.parent), household, more: None };
        if saved.names.len() + saved.children.len() + saved.watchers.len() > 0 || saved.ward.is_some() {
            *ties.more() = MoreTies {
                names: saved.names.iter().map(|(name, _)| name.as_str().into()).collect(),
                children: saved.children.iter().copied().map(Address).collect(),
                watchers: saved.watchers.iter().copied().map(ticket).collect(),
                ward: saved.ward.map(|ward| shared.ward(ward)),
                ..MoreTies::default()
            };
        }
        ties
    }

    fn restore_actor(self: &Arc<Self>, saved: records::Actor, topics: Vec<String>, shared: &Shared) -> Result<()> {
        let ties = Self::restore_ties(&saved, shared);
        let (address, role, slot) = (ties.address, ties.role.clone(), self.slot(ties.address));
        *slot.ties.lock() = Some(ties);
        slot.mailbox.open(address, role.bounds(), &role.family.mail);
        if saved.mailbox.stop_asked {
            self.set_stop_deadline(address, role.limits.stop_timeout);
        }
        slot.mailbox.restore(saved.mailbox, &role.family.mail).context(MALFORMED)?;

        let mut context = Box::new(Context::new(self, role.clone(), address, Charge::none(&role.family.memory)));
        (context.memory, context.table_elements) = (saved.memory, saved.table_elements);
        let price = ACTOR_BYTES + context.instance_bytes() + saved.names.len() * names::PRICE;
        context.charge.grow_regardless(price + topics.len() * topics::PRICE);
        topics.into_iter().try_for_each(|topic| context.note_subscription(topic.into()))?;
        context.names = saved.names.len();
        context.phase = match saved.phase {
            records::Phase::Unborn => Phase::Unborn,
            records::Phase::Starting => Phase::Starting,
            records::Phase::Started => Phase::Started,
            records::Phase::Stopping => Phase::Stopping,
        };
        (context.holding, context.starter) = (saved.holding, saved.starter.map(ticket));
        context.supervisor = saved.supervisor.map(|index| shared.supervisors[index].clone());
        context.descent = saved.descent.map(|index| shared.lineages[index].replace_child());
        context.lineage = saved.lineage.map(|index| shared.lineages[index].clone());
        context.calls = Calls::restore(saved.calls, &mut context.charge);
        context.owed = Table::restore(saved.owed, &mut context.charge, |_, saved| ticket(saved));
        let watch = |_, (whom, tag)| Watch { whom: Address(whom), tag };
        context.watches = saved.watches.map(|saved| Box::new(Table::restore(saved, &mut context.charge, watch)));
        context.restore_timers(saved.timers);
        let sockets = saved.sockets.map(|saved| context.restore_sockets(saved)).transpose();
        sockets.with_context(|| format!("for {}", self.with_ties(address, |ties| ties.label()).unwrap_or_default()))?;
        context.show_phase();
        if let Some(snapshot) = saved.snapshot {
            context.keep(Snapshot::restore(snapshot));
        }
        if context.calls.len() > 0 {
            self.fire(Due::Alarm(address));
        }
        for (name, _) in saved.names.into_iter().filter(|&(_, is_own)| is_own) {
            self.names.register(&name.into(), address, Address::NOBODY)?;
        }
        self.put_back(Actor::Dormant(context));
        Ok(())
    }
}
