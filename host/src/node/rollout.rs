//! Orders upgrades, from a thread that is not a worker: of one actor, or of all of a module.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::Context;
use super::family::{Blueprint, Role};
use super::outside::Question;
use super::upgrade::Order;
use super::{Node, compile};
use crate::actor::address::{Address, Target};
use crate::actor::failure::{Failure, Status};
use crate::sandbox::Module;

/// So many actors of a module change their code at once.
const AT_ONCE: usize = 256;

/// Where the new code is.
pub enum Code<'a> {
    /// In the file of this module of the manifest, which is read again.
    Module(&'a str),
    File(&'a Path),
}

struct Rollout<'a> {
    node: &'a Node,
    module: Arc<Module<Context>>,
    timeout: Duration,
    /// For each old role, that and the new one. Actors that shared one still do.
    roles: FxHashMap<*const Role, [Arc<Role>; 2]>,
}

impl Node {
    /// With `all`, the rest of the target's module follows if the target has been upgraded. Returns how
    /// many actors have the new code by this.
    pub fn upgrade(&self, whom: Target<'_>, code: Code<'_>, all: bool, timeout: Duration) -> Result<usize> {
        let (address, own) = self.with_target(whom, |ties| (ties.address, ties.role.blueprint.clone()))?;
        let mut rollout = self.rollout(code, &own, timeout)?;
        let first = rollout.carry_out(&[address]).into_iter().next();
        first.map_or(Ok(()), |(_, failure)| Err(failure)).with_context(|| format!("cannot upgrade {whom}"))?;
        if all { rollout.spread(&own, [address].into_iter().collect()) } else { Ok(1) }
    }

    /// Reads a module of the manifest again, and upgrades each of its actors that has other code.
    pub fn reload(&self, module: &str, timeout: Duration) -> Result<usize> {
        let own = self.blueprint(module)?;
        self.rollout(Code::Module(module), &own, timeout)?.spread(&own, FxHashSet::default())
    }

    fn rollout(&self, code: Code<'_>, own: &Blueprint, timeout: Duration) -> Result<Rollout<'_>> {
        let load = |file: &Path, like: &Blueprint| {
            compile(&self.sandbox, file, like.module.stack(), &self.settings, Some(&self.memory))
        };
        let module = match code {
            Code::Module(name) => {
                self.blueprint(name).map(|named| load(named.file.as_deref().context("it has no file")?, &named))??
            }
            Code::File(file) => load(file, own)?,
        };
        Ok(Rollout { node: self, module, timeout, roles: FxHashMap::default() })
    }
}

impl<'a> Rollout<'a> {
    fn spread(&mut self, own: &Blueprint, mut tried: FxHashSet<Address>) -> Result<usize> {
        if let Some(blueprint) = self.node.blueprints.write().get_mut(&own.name) {
            Arc::make_mut(blueprint).module = self.module.clone();
        }
        let mut failures = Vec::new();
        // The second pass finds those that were being spawned or restarted during the first.
        for _ in 0..2 {
            let is_behind =
                |role: &Role| role.blueprint.name == own.name && !Arc::ptr_eq(&role.blueprint.module, &self.module);
            let slots = self.node.directory.slots();
            let behind = slots.filter_map(|slot| {
                slot.ties.lock().as_ref().filter(|ties| is_behind(&ties.role)).map(|ties| ties.address)
            });
            let behind: Vec<_> = behind.filter(|&address| tried.insert(address)).collect();
            failures.extend(behind.chunks(AT_ONCE).flat_map(|some| self.carry_out(some)));
        }
        let done = tried.len() - failures.len();
        failures.retain(|(_, failure)| failure.status() != Status::NO_SUCH_ACTOR);
        for &(address, _) in &failures {
            if let Some((ward, role)) =
                self.node.ward(address).zip(self.node.with_ties(address, |ties| ties.role.clone()))
            {
                ward.recast(role.with(&self.module, role.limits.clone()));
            }
        }
        if let Some((address, first)) = failures.first() {
            bail!(
                "{done} upgraded and {} not, which get the new code when they restart; for {address}, {first}",
                failures.len()
            );
        }
        Ok(done)
    }

    /// Returns those that failed.
    fn carry_out(&mut self, addresses: &[Address]) -> Vec<(Address, Failure)> {
        let (began, orders): (_, Vec<_>) =
            (Instant::now(), addresses.iter().map(|&address| self.order(address)).collect());
        let conclude = |(&address, order): (&Address, Result<Question<'_>, Failure>)| {
            let left = self.timeout.saturating_sub(began.elapsed());
            order.and_then(|question| self.conclude(address, &question, left)).err().map(|failure| (address, failure))
        };
        addresses.iter().zip(orders).filter_map(conclude).collect()
    }

    fn order(&mut self, address: Address) -> Result<Question<'a>, Failure> {
        let Self { node, module, roles, .. } = self;
        let question = node.question();
        let ordered = node.with_target(Target::Address(address), |ties| {
            let old = &ties.role;
            ensure!(
                old.blueprint.module.has_save(),
                "its code cannot be upgraded: it has no `impl Upgrade`, or export `save`"
            );
            ensure!(module.has_restore(), "the new code has no `impl Upgrade`, or export `restore`");
            let [_, new] =
                roles.entry(Arc::as_ptr(old)).or_insert_with(|| [old.clone(), old.with(module, old.limits.clone())]);
            ensure!(ties.more().upgrade.is_none(), "another upgrade is under way");
            ties.more().upgrade = Some(Order { role: new.clone(), ticket: question.ticket });
            Ok(())
        })?;
        ordered.map_err(|cause| Status::INVALID.because(cause.to_string()))?;
        self.node.review_upgrade(address);
        Ok(question)
    }

    fn conclude(&self, address: Address, question: &Question<'_>, left: Duration) -> Result<(), Failure> {
        let late = |what| {
            Status::TIMED_OUT.because(format!(
                "{what} did not end within {}: see --timeout",
                humantime::format_duration(self.timeout)
            ))
        };
        let answer = question.wait(left);
        if answer.is_none() && self.node.take_upgrade(address, question.ticket) {
            self.node.review_upgrade(address);
            return Err(late("its handlers, or the new code's `restore`,"));
        }
        let answer =
            answer.or_else(|| question.wait(self.timeout)).ok_or_else(|| late("it has the new code, but `resume`"))?;
        // To the rest of the node, `resume` is a second start.
        answer.map(drop).map_err(|failure| match failure.text().strip_prefix("`init`") {
            Some(exit) => failure.status().because(format!("the actor has ended: the new code's `resume`{exit}")),
            None => failure,
        })
    }
}
