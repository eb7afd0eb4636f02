//! A supervisor in a checkpoint.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Member, Round, Stage, State, Supervisor, price};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::Envelope;
use crate::actor::limits::Time;
use crate::actor::supervision::{Backoff, History, Policy, Restart, Strategy};
use crate::checkpoint::records;
use crate::node::Node;
use crate::node::post::Due;
use crate::node::restore::Shared;
use crate::node::save::Saver;
use crate::node::spawn::Recipe;

impl Round {
    fn save(&self) -> records::Round {
        let dying = self.dying.iter().map(|address| address.0).collect();
        records::Round { next_wait: self.backoff.next, until: self.backoff.until, dying }
    }

    fn restore(records::Round { next_wait, until, dying }: records::Round) -> Self {
        Self { backoff: Backoff { next: next_wait, until }, dying: dying.into_iter().map(Address).collect() }
    }
}

impl Member {
    fn save(&self, key: u64, saver: &mut Saver<'_>) -> io::Result<records::Child> {
        let Recipe { role, name, init, lineage, serial } = &self.recipe;
        Ok(records::Child {
            key,
            address: self.address.0,
            stage: match self.stage {
                Stage::FirstStart => records::Stage::FirstStart,
                Stage::Waiting => records::Stage::Waiting,
                Stage::Starting(deadline) => records::Stage::Starting(deadline),
                Stage::Running => records::Stage::Running,
            },
            restart: match self.restart {
                Restart::Never => records::Restart::Never,
                Restart::OnFailure => records::Restart::OnFailure,
                Restart::Always => records::Restart::Always,
            },
            round: self.round.save(),
            role: saver.role(role)?,
            name: name.as_deref().map(String::from),
            init: init.save(),
            lineage: lineage.as_ref().map(|lineage| saver.lineage(lineage)).transpose()?,
            serial: *serial,
        })
    }

    fn restore(saved: records::Child, policy: &Policy, shared: &Shared) -> Option<Self> {
        let recipe = Recipe {
            role: shared.roles[saved.role].clone(),
            name: saved.name.map(Arc::from),
            init: Envelope::restore(saved.init)?,
            lineage: saved.lineage.map(|index| shared.lineages[index].clone()),
            serial: saved.serial,
        };
        Some(Self {
            address: Address(saved.address),
            stage: match saved.stage {
                records::Stage::FirstStart => Stage::FirstStart,
                records::Stage::Waiting => Stage::Waiting,
                records::Stage::Starting(deadline) => Stage::Starting(deadline),
                records::Stage::Running => Stage::Running,
            },
            restart: match saved.restart {
                records::Restart::Never => Restart::Never,
                records::Restart::OnFailure => Restart::OnFailure,
                records::Restart::Always => Restart::Always,
            },
            round: Round::restore(saved.round),
            _charge: Charge::regardless(&recipe.role.family.memory, price(policy, &recipe)),
            recipe,
        })
    }
}

impl Supervisor {
    pub fn save(&self, saver: &mut Saver<'_>) -> io::Result<records::Supervisor> {
        let (state, Policy { strategy, restarts, period, backoff, max_backoff, critical }) =
            (self.state.lock(), self.policy);
        Ok(records::Supervisor {
            name: None,
            parent: self.parent.0,
            is_one_for_all: strategy == Strategy::OneForAll,
            restarts,
            period: period.0,
            backoff: backoff.0,
            max_backoff: max_backoff.0,
            is_critical: critical,
            history: state.history.0.iter().copied().collect(),
            has_given_up: state.has_given_up,
            round: state.round.save(),
            last_key: state.last_key,
            children: state.members.iter().map(|(&key, member)| member.save(key, saver)).collect::<io::Result<_>>()?,
        })
    }

    pub fn restore(saved: records::Supervisor, shared: &Shared) -> Option<Arc<Self>> {
        let records::Supervisor { restarts, is_critical: critical, has_given_up, last_key, .. } = saved;
        let strategy = if saved.is_one_for_all { Strategy::OneForAll } else { Strategy::OneForOne };
        let [period, backoff, max_backoff] = [saved.period, saved.backoff, saved.max_backoff].map(Time);
        let policy = Policy { strategy, restarts, period, backoff, max_backoff, critical };
        let member = |member: records::Child| Some((member.key, Member::restore(member, &policy, shared)?));
        let members = saved.children.into_iter().map(member).collect::<Option<_>>()?;
        let (history, round) = (History(saved.history.into()), Round::restore(saved.round));
        let state = Mutex::new(State { members, last_key, history, has_given_up, round });
        Some(Arc::new(Self { policy, parent: Address(saved.parent), state }))
    }

    /// Sets the timers of successors that wait or start, once all actors are restored.
    pub fn resume(&self, node: &Node) {
        for Member { address, stage, .. } in self.state.lock().members.values() {
            let at = match *stage {
                Stage::Waiting => 0,
                Stage::Starting(deadline) => deadline,
                Stage::FirstStart | Stage::Running => continue,
            };
            node.set_tied_timer(*address, at, Due::Restart(*address), |more| &mut more.restart_timer);
        }
    }
}
