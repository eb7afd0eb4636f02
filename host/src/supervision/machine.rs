//! A supervisor's decisions. Starts, deaths and the time go in, and [`Action`]s come out. It has no clock and no lock, and
//! does not know what a child spec `S` is.
//!
//! A dead child's successor is made at once, and takes its name. The successor then waits without an instance until its
//! turn to start. That comes when the backoff is over, when all that were linked to the dead child are gone, and when the
//! children before it in its group have started.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::actor::address::Address;
use crate::actor::failure::{Exit, Failure, Outcome, Reason, Status};
use crate::actor::limits::Time;
use crate::actor::restart::{Backoff, History, Policy, Restart, Strategy};
use crate::actor::table::id;
use crate::stored::stored;

/// Restarting a whole group cannot be preempted, so its size is bounded.
const MAX_GROUP_SIZE: usize = 1024;

id! {
    /// Names a child under its supervisor, across all of its restarts. Keys rise in the order of the first starts.
    ChildKey
}

pub trait Spec {
    /// How long the child has for a start.
    fn start_time(&self) -> u64;
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Make an actor that takes over from `old`, and report it with [`Machine::set_successor`].
    Replace {
        key: ChildKey,
        old: Address,
    },
    /// Give this successor its arguments.
    Start {
        key: ChildKey,
        address: Address,
    },
    /// Call [`Machine::proceed`] at this time, unless the actor has ended by then.
    WakeAt {
        address: Address,
        at: u64,
    },
    Kill(Address, Exit),
    /// A supervisor of the manifest has given up.
    GiveUp {
        cause: String,
        is_critical: bool,
    },
}

/// What the supervisor must know of the world at an event.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: u64,
    pub is_node_stopping: bool,
}

pub struct Machine<S> {
    policy: Policy,
    /// The actor whose children these are. For a supervisor of the manifest, it is nobody.
    parent: Address,
    children: BTreeMap<ChildKey, Child<S>>,
    last_key: ChildKey,
    history: History,
    has_given_up: bool,
    /// The round of a one-for-all group. Otherwise each child has its own.
    round: Round,
}

struct Child<S> {
    /// The address of the child's latest actor.
    address: Address,
    stage: Stage,
    restart: Restart,
    round: Round,
    order: Option<Order>,
    spec: S,
}

/// How far a restart has come that a deploy has ordered. It concerns one child, and counts toward no limit. No checkpoint is
/// taken during a deploy, so this is not stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Stopping,
    Starting,
    /// The start has failed for this cause. Another successor keeps the name and the mail, and waits for the deploy to decide.
    Failed(String),
}

/// Checkpoints store these names, and old checkpoints their order.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// If the child ends now, its spawner is told, and it is not restarted.
    FirstStart,
    Waiting,
    /// With the deadline for the start.
    Starting(u64),
    #[default]
    Running,
}

/// What successors wait for.
#[derive(Default)]
struct Round {
    backoff: Backoff,
    /// Predecessors whose subtrees may still hold a port, or anything else that their successors need.
    dying: Vec<Address>,
}

impl<S: Spec> Machine<S> {
    pub fn new(policy: Policy, parent: Address) -> Self {
        Self {
            policy,
            parent,
            children: BTreeMap::new(),
            last_key: ChildKey(0),
            history: History::default(),
            has_given_up: false,
            round: Round::default(),
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
    }

    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// Changes after which ends a child is restarted, and what with.
    pub fn set_child(&mut self, key: ChildKey, restart: Restart, spec: S) {
        if let Some(child) = self.children.get_mut(&key) {
            (child.restart, child.spec) = (restart, spec);
        }
    }

    pub(super) fn set_running(&mut self, key: ChildKey) {
        self.children.entry(key).and_modify(|child| child.stage = Stage::Running);
    }

    /// Forgets a child, if it is running at `address`. Another supervisor can then take it on.
    #[must_use]
    pub fn let_go(&mut self, key: ChildKey, address: Address) -> bool {
        let is_running = |child: &Child<S>| child.address == address && child.stage == Stage::Running;
        self.children.get(&key).is_some_and(is_running) && self.children.remove(&key).is_some()
    }

    /// Has a child replaced at its next end, whatever the reason. Returns the actor that must be stopped for that. If there
    /// is none, a successor waits already: call [`proceed`](Self::proceed).
    pub fn order_restart(&mut self, key: ChildKey) -> Option<Address> {
        let child = self.children.get_mut(&key)?;
        let is_waiting = child.stage == Stage::Waiting;
        child.order = Some(if is_waiting { Order::Starting } else { Order::Stopping });
        (!is_waiting).then_some(child.address)
    }

    /// Whether the child's latest actor is a successor that has yet to get its arguments.
    pub fn is_waiting(&self, key: ChildKey) -> bool {
        self.children.get(&key).is_some_and(|child| child.stage == Stage::Waiting)
    }

    /// Returns `None` once the child has started again, or is gone for good.
    pub fn order(&self, key: ChildKey) -> Option<&Order> {
        self.children.get(&key)?.order.as_ref()
    }

    /// Leaves a child to its policy again. Call [`proceed`](Self::proceed) next.
    pub fn withdraw_order(&mut self, key: ChildKey) {
        self.children.entry(key).and_modify(|child| child.order = None);
    }

    /// Takes on an actor that has yet to run.
    pub fn add(&mut self, address: Address, restart: Restart, spec: S) -> Outcome<ChildKey> {
        if self.policy.strategy == Strategy::OneForAll && self.children.len() == MAX_GROUP_SIZE {
            return Err(Status::LIMIT.because(format!("one-for-all takes at most {MAX_GROUP_SIZE} actors")));
        }
        self.last_key.0 += 1;
        let child = Child { address, stage: Stage::FirstStart, restart, round: Round::default(), order: None, spec };
        self.children.insert(self.last_key, child);
        Ok(self.last_key)
    }

    /// The child's latest actor, unless the child is gone for good.
    pub fn latest(&self, key: ChildKey) -> Option<Address> {
        self.children.get(&key).map(|child| child.address)
    }

    pub fn spec(&mut self, key: ChildKey) -> Option<&mut S> {
        self.children.get_mut(&key).map(|child| &mut child.spec)
    }

    pub fn any_spec(&self) -> Option<&S> {
        self.children.values().next().map(|child| &child.spec)
    }

    /// The child is not to be restarted again. Returns its latest actor.
    pub fn dismiss(&mut self, key: ChildKey) -> Option<Address> {
        let child = self.children.get_mut(&key)?;
        (child.restart, child.order) = (Restart::Never, None);
        Some(child.address)
    }

    /// The actor at `address` has started.
    pub fn started(&mut self, key: ChildKey, address: Address, moment: Moment) -> Vec<Action> {
        let Some(child) = self.children.get_mut(&key).filter(|child| child.address == address) else {
            return Vec::new();
        };
        child.stage = Stage::Running;
        child.order.take_if(|order| *order == Order::Starting);
        self.start_next(key, moment)
    }

    /// The actor at `address` has ended. `describe` gives its label and how it ended, in case the supervisor gives up.
    pub fn ended(
        &mut self,
        key: ChildKey,
        address: Address,
        reason: Reason,
        moment: Moment,
        describe: impl FnOnce() -> (String, String),
    ) -> Vec<Action> {
        // An actor that was killed with its group has been replaced already.
        let Some(child) = self.children.get_mut(&key).filter(|child| child.address == address) else {
            return Vec::new();
        };
        let restart = if child.order.is_some() { Restart::Always } else { child.restart };
        let is_wanted = child.stage != Stage::FirstStart && restart.follows(reason);
        if !is_wanted || self.has_given_up || moment.is_node_stopping {
            self.children.remove(&key);
            Vec::new()
        } else if let Some(order) = &mut child.order {
            if *order == Order::Starting {
                *order = Order::Failed(format!("{:.1000}", describe().1));
            }
            self.round(key).into_iter().for_each(|round| round.dying.push(address));
            vec![Action::Replace { key, old: address }]
        } else if self.history.allows(moment.now, &self.policy) {
            self.replace_group(key, moment.now)
        } else {
            self.give_up(describe())
        }
    }

    /// Answers [`Action::Replace`]. Without a successor, the child is gone for good.
    pub fn set_successor(&mut self, key: ChildKey, successor: Option<Address>) {
        match (successor, self.children.get_mut(&key)) {
            (Some(address), Some(child)) => {
                (child.address, child.stage) = (address, Stage::Waiting);
                child
                    .order
                    .iter_mut()
                    .filter(|order| **order == Order::Stopping)
                    .for_each(|order| *order = Order::Starting);
            }
            _ => _ = self.children.remove(&key),
        }
    }

    /// All that were linked to the dead actor `gone` have ended too. With `None`, a wait may be over.
    pub fn proceed(&mut self, key: ChildKey, gone: Option<Address>, moment: Moment) -> Vec<Action> {
        if let Some(round) = self.round(key) {
            round.dying.retain(|&dying| Some(dying) != gone);
        }
        self.start_next(key, moment)
    }

    /// After a restore: has the successors that wait or start looked at again.
    pub fn wake_all(&self) -> Vec<Action> {
        let wake = |&Child { address, stage, .. }: &Child<S>| match stage {
            Stage::Waiting => Some(Action::WakeAt { address, at: 0 }),
            Stage::Starting(at) => Some(Action::WakeAt { address, at }),
            Stage::FirstStart | Stage::Running => None,
        };
        self.children.values().filter_map(wake).collect()
    }

    /// The children that restart together with this one.
    fn group(&self, key: ChildKey) -> RangeInclusive<ChildKey> {
        if self.policy.strategy == Strategy::OneForAll { ChildKey(0)..=ChildKey(u64::MAX) } else { key..=key }
    }

    fn round(&mut self, key: ChildKey) -> Option<&mut Round> {
        match self.policy.strategy {
            Strategy::OneForAll => Some(&mut self.round),
            Strategy::OneForOne => self.children.get_mut(&key).map(|child| &mut child.round),
        }
    }

    fn replace_group(&mut self, dead: ChildKey, now: u64) -> Vec<Action> {
        let (mut actions, mut dying) = (Vec::new(), Vec::new());
        let not_replaced = self.children.extract_if(self.group(dead), |&key, child| {
            if key != dead && matches!(child.stage, Stage::FirstStart | Stage::Waiting) {
                return false;
            }
            let old = child.address;
            dying.push(old);
            if child.restart != Restart::Never {
                actions.push(Action::Replace { key, old });
            }
            if key != dead {
                actions.push(Action::Kill(old, Reason::GroupEnded.because("another of its group is restarted")));
            }
            child.restart == Restart::Never
        });
        not_replaced.for_each(drop);
        let policy = self.policy;
        if let Some(round) = self.round(dead) {
            round.backoff.fail(now, &policy);
            round.dying.append(&mut dying);
        }
        actions
    }

    fn give_up(&mut self, (label, exit): (String, String)) -> Vec<Action> {
        let Policy { restarts, period, critical, .. } = self.policy;
        let limit = Failure::limit("restarts", format_args!("{} in {period}", restarts.unwrap_or_default()));
        let cause = format!("restarting {label} is {limit}; it last {exit:.1000}");
        self.has_given_up = true;
        if self.parent != Address::NOBODY {
            return vec![Action::Kill(self.parent, Reason::Escalated.because(cause))];
        }
        let kill = |child: &Child<S>| Action::Kill(child.address, Reason::GroupEnded.because("its supervisor gave up"));
        [Action::GiveUp { cause, is_critical: critical }].into_iter().chain(self.children.values().map(kill)).collect()
    }

    /// Successors start one after the other, in the order of their first starts.
    fn start_next(&mut self, key: ChildKey, Moment { now, is_node_stopping }: Moment) -> Vec<Action> {
        let backoff_end = self.round(key).filter(|round| round.dying.is_empty()).map(|round| round.backoff.until);
        let Some(backoff_end) = backoff_end.filter(|_| !self.has_given_up) else { return Vec::new() };
        let mut group = self.children.range_mut(self.group(key));
        let next = group.find(|(_, child)| {
            matches!(child.stage, Stage::Waiting | Stage::Starting(_)) && !matches!(child.order, Some(Order::Failed(_)))
        });
        let Some((&key, child)) = next else { return Vec::new() };
        let address = child.address;
        match child.stage {
            Stage::Starting(deadline) if now < deadline => Vec::new(),
            Stage::Starting(_) => vec![Action::Kill(address, Reason::Killed.because("it did not start in time"))],
            _ if is_node_stopping => vec![Action::Kill(address, Reason::Stopped.because(""))],
            _ if now < backoff_end => vec![Action::WakeAt { address, at: backoff_end }],
            _ => {
                let deadline = now.saturating_add(child.spec.start_time());
                child.stage = Stage::Starting(deadline);
                vec![Action::WakeAt { address, at: deadline }, Action::Start { key, address }]
            }
        }
    }
}

stored! {
    pub struct MachineImage {
        pub parent: Address,
        pub is_one_for_all: bool,
        pub restarts: Option<usize>,
        pub period: u64,
        pub backoff: u64,
        pub max_backoff: u64,
        pub is_critical: bool,
        /// The times of recent restarts.
        pub history: Vec<u64>,
        pub has_given_up: bool,
        pub round: RoundImage,
        pub last_key: ChildKey,
        pub children: Vec<ChildImage>,
    }

    pub struct ChildImage {
        pub key: ChildKey,
        pub address: Address,
        pub stage: Stage,
        pub restart: Restart,
        pub round: RoundImage,
    }

    pub struct RoundImage {
        pub next_wait: u64,
        pub until: u64,
        pub dying: Vec<Address>,
    }
}

impl<S: Spec> Machine<S> {
    /// Also returns the children's specs, in the order of the image's children.
    pub fn export(&self) -> (MachineImage, impl Iterator<Item = &S>) {
        let Policy { strategy, restarts, period, backoff, max_backoff, critical } = self.policy;
        let round = |Round { backoff, dying }: &Round| RoundImage {
            next_wait: backoff.next,
            until: backoff.until,
            dying: dying.clone(),
        };
        let child = |(&key, child): (_, &Child<S>)| ChildImage {
            key,
            address: child.address,
            stage: child.stage,
            restart: child.restart,
            round: round(&child.round),
        };
        let image = MachineImage {
            parent: self.parent,
            is_one_for_all: strategy == Strategy::OneForAll,
            restarts,
            period: period.0,
            backoff: backoff.0,
            max_backoff: max_backoff.0,
            is_critical: critical,
            history: self.history.0.iter().copied().collect(),
            has_given_up: self.has_given_up,
            round: round(&self.round),
            last_key: self.last_key,
            children: self.children.iter().map(child).collect(),
        };
        (image, self.children.values().map(|child| &child.spec))
    }

    pub fn import(image: MachineImage, specs: impl Iterator<Item = S>) -> Self {
        let MachineImage { parent, restarts, is_critical: critical, has_given_up, last_key, .. } = image;
        let strategy = if image.is_one_for_all { Strategy::OneForAll } else { Strategy::OneForOne };
        let [period, backoff, max_backoff] = [image.period, image.backoff, image.max_backoff].map(Time);
        let round =
            |RoundImage { next_wait, until, dying }| Round { backoff: Backoff { next: next_wait, until }, dying };
        let child = |(child, spec): (ChildImage, S)| {
            (
                child.key,
                Child {
                    address: child.address,
                    stage: child.stage,
                    restart: child.restart,
                    round: round(child.round),
                    order: None,
                    spec,
                },
            )
        };
        Self {
            policy: Policy { strategy, restarts, period, backoff, max_backoff, critical },
            parent,
            children: image.children.into_iter().zip(specs).map(child).collect(),
            last_key,
            history: History(image.history.into()),
            has_given_up,
            round: round(image.round),
        }
    }
}
