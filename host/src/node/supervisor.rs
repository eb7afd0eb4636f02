//! Restarts actors. A supervisor is not an actor, so it cannot crash, lag or have a full mailbox.
//!
//! An actor's successor is made before the actor's mailbox closes, and takes its name at once. It has no
//! instance and holds its mail until its turn to start, so the name is never without an owner.

mod saving;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Node;
use super::family::Role;
use super::post::Due;
use super::spawn::Recipe;
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::failure::{Exit, Failure, Reason, Status};
use crate::actor::supervision::{Backoff, History, Policy, Restart, Strategy};
use crate::clock;
use crate::log::{Level, Speaker};

/// Restarting them all cannot be preempted, so their number is bounded.
const MOST_IN_A_GROUP: usize = 1024;

/// What a member costs, beside its arguments and its supervisor's history. It may be the only one.
const MEMBER_BYTES: usize = 4096;

pub struct Supervisor {
    policy: Policy,
    /// The actor whose children these are. For one of the manifest, it is nobody.
    parent: Address,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In the order in which they were first started.
    members: BTreeMap<u64, Member>,
    last_key: u64,
    history: History,
    has_given_up: bool,
    /// For one-for-all. Otherwise each member has its own.
    round: Round,
}

struct Member {
    /// That of its latest actor.
    address: Address,
    stage: Stage,
    restart: Restart,
    recipe: Recipe,
    round: Round,
    _charge: Charge,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// If it ends now, its spawner is told, and it is not restarted.
    FirstStart,
    Waiting,
    /// With the deadline for that.
    Starting(u64),
    Running,
}

/// What successors wait for.
#[derive(Default)]
struct Round {
    backoff: Backoff,
    /// Predecessors that may still hold a port, or anything else that their successors need.
    dying: Vec<Address>,
}

/// An actor's place under a supervisor, which its successors have too.
#[derive(Clone)]
pub struct Ward {
    pub supervisor: Arc<Supervisor>,
    pub key: u64,
}

fn price(policy: &Policy, recipe: &Recipe) -> usize {
    MEMBER_BYTES + policy.restarts.unwrap_or(0) * size_of::<u64>() + recipe.init.body.len()
}

impl Supervisor {
    pub fn new(policy: Policy, parent: Address) -> Arc<Self> {
        Arc::new(Self { policy, parent, state: Mutex::default() })
    }

    /// Takes on an actor that has yet to run.
    pub(super) fn enrol(self: &Arc<Self>, address: Address, restart: Restart, recipe: Recipe) -> Result<Ward, Failure> {
        let mut state = self.state.lock();
        if self.policy.strategy == Strategy::OneForAll && state.members.len() == MOST_IN_A_GROUP {
            return Err(Status::LIMIT.because(format!("one-for-all takes at most {MOST_IN_A_GROUP} actors")));
        }
        let _charge = Charge::new(&recipe.role.family.memory, price(&self.policy, &recipe))?;
        state.last_key += 1;
        let (key, stage, round) = (state.last_key, Stage::FirstStart, Round::default());
        state.members.insert(key, Member { address, stage, restart, recipe, round, _charge });
        Ok(Ward { supervisor: self.clone(), key })
    }
}

impl Ward {
    /// The members that restart together with this one.
    fn group(&self) -> RangeInclusive<u64> {
        if self.supervisor.policy.strategy == Strategy::OneForAll { 0..=u64::MAX } else { self.key..=self.key }
    }

    fn round<'a>(&self, state: &'a mut State) -> Option<&'a mut Round> {
        match self.supervisor.policy.strategy {
            Strategy::OneForAll => Some(&mut state.round),
            Strategy::OneForOne => state.members.get_mut(&self.key).map(|member| &mut member.round),
        }
    }

    /// It is not to be restarted again. Returns its latest actor.
    pub fn dismiss(&self) -> Option<Address> {
        let mut state = self.supervisor.state.lock();
        let member = state.members.get_mut(&self.key)?;
        member.restart = Restart::Never;
        Some(member.address)
    }

    /// Its successors have this role.
    pub fn recast(&self, role: Arc<Role>) {
        if let Some(member) = self.supervisor.state.lock().members.get_mut(&self.key) {
            member.recipe.role = role;
        }
    }

    /// The actor at `address` has started.
    pub fn started(&self, address: Address, node: &Node) {
        let mut state = self.supervisor.state.lock();
        if let Some(member) = state.members.get_mut(&self.key).filter(|member| member.address == address) {
            member.stage = Stage::Running;
            self.start_next(&mut state, node);
        }
    }

    /// The actor at `address` has ended, and still has its name. `reason` decides on a restart. Returns its successor.
    pub fn ended(&self, address: Address, reason: Reason, exit: &Exit, node: &Arc<Node>) -> Option<Address> {
        let (mut state, policy) = (self.supervisor.state.lock(), &self.supervisor.policy);
        let member = state.members.get(&self.key)?;
        if member.address != address {
            return Some(member.address);
        }
        let is_wanted = member.stage != Stage::FirstStart && member.restart.follows(reason);
        let now = clock::now();
        if !is_wanted || state.has_given_up || node.stopping.load(Relaxed) {
            state.members.remove(&self.key);
        } else if !state.history.allows(now, policy) {
            self.give_up(&mut state, address, exit, node);
        } else {
            let replaced = self.replace_group(&mut state, node);
            if let Some(round) = self.round(&mut state) {
                round.backoff.fail(now, policy);
                round.dying.extend(replaced);
            }
        }
        state.members.get(&self.key).map(|member| member.address).filter(|&latest| latest != address)
    }

    /// Returns the actors that must be gone before any successor starts.
    fn replace_group(&self, state: &mut State, node: &Arc<Node>) -> Vec<Address> {
        let mut replaced = Vec::new();
        let lost = state.members.extract_if(self.group(), |&key, member| {
            if key != self.key && matches!(member.stage, Stage::FirstStart | Stage::Waiting) {
                return false;
            }
            let (old, ward) = (member.address, Self { key, ..self.clone() });
            let successor =
                if member.restart == Restart::Never { None } else { node.succeed(old, &member.recipe, ward) };
            if key != self.key {
                node.doom(old, Reason::GroupEnded.because("another of its group is restarted"));
            }
            replaced.push(old);
            successor.map(|new| (member.address, member.stage) = (new, Stage::Waiting)).is_none()
        });
        lost.for_each(drop);
        replaced
    }

    fn give_up(&self, state: &mut State, address: Address, exit: &Exit, node: &Node) {
        let Supervisor { policy, parent, .. } = &*self.supervisor;
        let label = node.with_ties(address, |ties| ties.label()).unwrap_or_default();
        let limit =
            Failure::limit("restarts", format_args!("{} in {}", policy.restarts.unwrap_or_default(), policy.period));
        let cause = format!("restarting {label} is {limit}; it last {:.1000}", exit.to_string());
        state.has_given_up = true;
        if *parent != Address::NOBODY {
            return node.doom(*parent, Reason::Escalated.because(cause));
        }
        node.log.line(Level::Error, Speaker::Node, format_args!("a supervisor gives up: {cause}"));
        for member in state.members.values() {
            node.doom(member.address, Reason::GroupEnded.because("its supervisor gave up"));
        }
        if policy.critical {
            node.request_stop(Some(format!("a critical supervisor gave up: {cause}")));
        }
    }

    /// The household of `address` holds nothing any more, or a wait may be over.
    pub fn proceed(&self, address: Address, node: &Node) {
        let mut state = self.supervisor.state.lock();
        if let Some(round) = self.round(&mut state) {
            round.dying.retain(|&dying| dying != address);
        }
        self.start_next(&mut state, node);
    }

    /// Successors start one after the other, in the order of their first start.
    fn start_next(&self, state: &mut State, node: &Node) {
        let round = self.round(state).filter(|round| round.dying.is_empty());
        let Some(until) = round.map(|round| round.backoff.until).filter(|_| !state.has_given_up) else { return };
        let mut group = state.members.range_mut(self.group()).map(|(_, member)| member);
        let next = group.find(|member| matches!(member.stage, Stage::Waiting | Stage::Starting(_)));
        let (Some(Member { address, recipe, stage, .. }), now) = (next, clock::now()) else { return };
        let look_again = |at| node.set_tied_timer(*address, at, Due::Restart(*address), |more| &mut more.restart_timer);
        match *stage {
            Stage::Starting(deadline) if now < deadline => return,
            Stage::Starting(_) => return node.doom(*address, Reason::Killed.because("it did not start in time")),
            _ if node.stopping.load(Relaxed) => return node.doom(*address, Reason::Stopped.because("")),
            _ if now < until => return look_again(until),
            _ => {}
        }
        let deadline = now.saturating_add(recipe.role.limits.start_time());
        *stage = Stage::Starting(deadline);
        look_again(deadline);
        // Its predecessor may have given the name up, and another actor taken it.
        let named = recipe.name.as_ref().map_or(Ok(()), |name| node.give_name(name, *address, *address));
        match named
            .and_then(|()| node.reach(Target::Address(*address), |mailbox, to| mailbox.post(to, recipe.init.clone())))
        {
            Ok(woken) => node.wake(woken),
            Err(failure) => node.doom(*address, Reason::Failed.because(failure.text())),
        }
    }
}

impl Node {
    /// For when a successor's wait or its time to start may be over.
    pub(super) fn review_restart(&self, address: Address) {
        if let Some(ward) = self.ward(address) {
            ward.proceed(Address::NOBODY, self);
        }
    }

    pub(super) fn ward(&self, address: Address) -> Option<Ward> {
        self.with_ties(address, |ties| ties.more.as_ref()?.ward.clone())?
    }
}
