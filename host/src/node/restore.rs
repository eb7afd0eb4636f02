//! Fills a new node from a checkpoint, before its threads start. Every actor begins hibernated. The file
//! has passed its checksum, and is trusted as a manifest is.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context as _, Result, bail};

use super::Node;
use super::context::{Context, Phase};
use super::family::{Blueprint, Family, Role};
use super::household::Household;
use super::imports::Watch;
use super::naming::OnLoss;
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
use crate::checkpoint::Reader;
use crate::checkpoint::records::{self, Index, Record};
use crate::clock;
use crate::sandbox::{Module, Snapshot, Source};

const MALFORMED: &str = "it is malformed";

/// What actors share, in the order of the checkpoint's lists.
#[derive(Default)]
pub struct Shared {
    codes: Vec<Arc<Module<Context>>>,
    blueprints: Vec<Arc<Blueprint>>,
    tallies: Vec<Arc<Tally>>,
    families: Vec<Arc<Family>>,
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
    pub(super) fn restore(self: &Arc<Self>, mut checkpoint: Reader) -> Result<()> {
        let records::Node { time, slots, spawned, last_socket, .. } = checkpoint.node;
        self.counters.spawned.store(spawned, Relaxed);
        self.net.last_id.store(last_socket, Relaxed);
        let mut shared = Shared::default();
        let mut next = checkpoint.next()?;
        while let Some(record) = next.take_if(|record| !matches!(record, Record::Actor(_))) {
            self.restore_shared(record, &mut shared)?;
            next = checkpoint.next()?;
        }
        // Compiling is over, so that takes nothing from any deadline.
        clock::resume_from(time);
        while let Some(record) = next {
            let Record::Actor(image) = record else { bail!(MALFORMED) };
            self.restore_actor(*image, &shared)?;
            next = checkpoint.next()?;
        }
        self.directory.restore(slots, |slot| slot.ties.lock().is_some());
        shared.supervisors.iter().for_each(|supervisor| supervisor.resume(self));
        Ok(())
    }

    fn restore_shared(self: &Arc<Self>, record: Record, shared: &mut Shared) -> Result<()> {
        match record {
            Record::Code(records::Code { source, stack, is_charged }) => {
                let budget = is_charged.then_some(&self.memory);
                let source = Source { file: Path::new(""), bytes: source, stack, limits: None, budget };
                shared.codes.push(self.sandbox.load(source)?);
            }
            Record::Module(records::Module { name, file, is_current, code, limits, grants }) => {
                let file = file.map(|file| PathBuf::from(OsString::from_vec(file.into_vec())));
                let (module, departed) = (shared.codes[code].clone(), self.ledger.of(&name));
                let (limits, granted) = (Limits::restore(&limits), serde_json::from_str(&grants)?);
                let blueprint =
                    Arc::new(Blueprint { name: name.clone(), file: file.clone(), module, limits, granted, departed });
                if is_current {
                    self.file_names.lock().retain(|_, known| *known != name);
                    self.blueprints.write().insert(name, blueprint.clone());
                } else if !self.blueprints.read().contains_key(&name) {
                    self.file_names.lock().extend(file.map(|file| (file, name)));
                }
                shared.blueprints.push(blueprint);
            }
            Record::Tally(tally) => shared.tallies.push(Tally::new((tally.limit, tally.has_ended))),
            Record::Lineage(row) => {
                shared.lineages.push(Lineage(row.iter().map(|&index| shared.tallies[index].clone()).collect()));
            }
            Record::Family(records::Family { limits, lineage }) => {
                shared.families.push(Family::new(Limits::restore(&limits), shared.lineages[lineage].clone(), self));
            }
            Record::Role(records::Role { module, limits, grants, family }) => {
                let layers = grants.into_iter().map(|(module, granted)| Ok((module, serde_json::from_str(&granted)?)));
                let (blueprint, grants) = (shared.blueprints[module].clone(), Grants(layers.collect::<Result<_>>()?));
                shared.roles.push(Role::new(
                    blueprint,
                    Limits::restore(&limits),
                    grants,
                    shared.families[family].clone(),
                ));
            }
            Record::Supervisor(mut saved) => {
                let name = saved.name.take();
                let supervisor = Supervisor::restore(saved, shared).context(MALFORMED)?;
                self.supervisors.write().extend(name.map(|name| (name, supervisor.clone())));
                shared.supervisors.push(supervisor);
            }
            Record::Subtree(records::Subtree { child, head, outer }) => {
                let outer = outer.map(|outer| shared.households[outer].clone());
                shared.households.push(Household::new(self, shared.ward(child), Address(head), outer));
            }
            Record::Node(_) | Record::Part(_) | Record::Actor(_) | Record::End => bail!(MALFORMED),
        }
        Ok(())
    }

    fn restore_ties(saved: &records::Image, shared: &Shared) -> Ties {
        let (address, role) = (Address(saved.address), shared.roles[saved.role].clone());
        let household = saved.subtree.map(|index| shared.households[index].clone());
        let mut ties =
            Ties { address, role, serial: saved.serial, parent: Address(saved.parent), household, more: None };
        let on_loss = |name: &records::Name| {
            let action = match *name.on_loss.as_ref()? {
                records::OnLoss::Tell(call) => OnLoss::Tell(call),
                records::OnLoss::End => OnLoss::End,
            };
            Some((name.text.as_str().into(), action))
        };
        if saved.names.len() + saved.children.len() + saved.watchers.len() > 0 || saved.supervised_by.is_some() {
            *ties.more() = MoreTies {
                names: saved.names.iter().map(|name| name.text.as_str().into()).collect(),
                on_loss: saved.names.iter().filter_map(on_loss).collect(),
                children: saved.children.iter().copied().map(Address).collect(),
                watchers: saved.watchers.iter().copied().map(ticket).collect(),
                ward: saved.supervised_by.map(|ward| shared.ward(ward)),
                ..MoreTies::default()
            };
        }
        ties
    }

    fn restore_actor(self: &Arc<Self>, saved: records::Image, shared: &Shared) -> Result<()> {
        let ties = Self::restore_ties(&saved, shared);
        let (address, role, slot) = (ties.address, ties.role.clone(), self.directory.restore_slot(ties.address));
        let topics = saved.subscriptions;
        *slot.ties.lock() = Some(ties);
        slot.mailbox.open(address, role.bounds(), &role.family.mail);
        if saved.mailbox.stop_asked {
            self.set_stop_deadline(address, role.limits.stop_timeout);
        }
        slot.mailbox.restore(saved.mailbox, &role.family.mail).context(MALFORMED)?;

        let mut context = Box::new(Context::new(self, role.clone(), address, Charge::none(&role.family.memory)));
        (context.memory, context.table_elements) = (saved.memory_size, saved.table_elements);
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
        (context.holding, context.starter) = (saved.is_holding, saved.starter.map(ticket));
        context.is_finishing = saved.is_finishing;
        context.supervisor = saved.supervisor.map(|index| shared.supervisors[index].clone());
        context.descent = saved.descent.map(|index| shared.lineages[index].replace_child());
        context.lineage = saved.lineage.map(|index| shared.lineages[index].clone());
        context.calls = Calls::restore(saved.calls, &mut context.charge);
        context.owed = Table::restore(saved.requests, &mut context.charge, |_, saved| ticket(saved));
        let watch = |_, (whom, tag)| Watch { whom: Address(whom), tag };
        context.watches = Some(saved.watches)
            .filter(|saved| !records::is_default(saved))
            .map(|saved| Box::new(Table::restore(saved, &mut context.charge, watch)));
        context.restore_timers(saved.timers);
        let sockets = Some(saved.sockets)
            .filter(|saved| !records::is_default(saved))
            .map(|saved| context.restore_sockets(saved))
            .transpose();
        sockets.with_context(|| format!("for {}", self.with_ties(address, |ties| ties.label()).unwrap_or_default()))?;
        context.show_phase();
        if let Some(snapshot) = saved.instance {
            context.keep(Snapshot::import(snapshot));
        }
        if context.calls.len() > 0 {
            self.fire(Due::Alarm(address));
        }
        for name in saved.names.into_iter().filter(|name| !name.has_passed_on) {
            self.names.register(&name.text.into(), address, Address::NOBODY)?;
        }
        self.put_back(Actor::Dormant(context));
        Ok(())
    }
}
