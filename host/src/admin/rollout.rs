//! Orders upgrades, of one actor or of all actors of a module, and waits for them. `runtime/upgrade.rs` has an actor's side.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::operator::Operator;
use crate::actor::address::{Address, Target};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::application::{ModuleSpec, Role};
use crate::delivery::Waiter;
use crate::runtime::{self, Runtime, UpgradeOrder};
use crate::sandbox::Module;

/// This many actors of a module change their code at once.
const AT_ONCE: usize = 256;

const ONLY_ALL: &str = "all actors of a durable module have the same code: add --all";

/// Where the new code is.
pub enum Code<'a> {
    /// In the file of this module of the manifest, which is read again.
    Module(&'a str),
    File(&'a Path),
}

/// What has got the new code.
#[derive(PartialEq)]
pub enum Upgraded {
    Actors(usize),
    AllKeys,
}

impl fmt::Display for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Actors(count) = self { count.fmt(f) } else { f.write_str("all keys") }
    }
}

/// With `all`, the rest of the target's module follows if the target has been upgraded.
pub fn upgrade(
    runtime: &'static Runtime,
    whom: Target<'_>,
    code: Code<'_>,
    all: bool,
    timeout: Duration,
) -> Result<Upgraded> {
    if let Target::Name(name) = whom
        && let Some(key) = runtime.delivery().router.key(name)?
    {
        let module = runtime.module(key.module())?;
        ensure!(all, "{}", ONLY_ALL);
        return Rollout::new(runtime, code, &module, timeout)?.upgrade_durable(&module);
    }
    Operator(runtime).check_is_here(whom)?;
    let (address, module) = runtime.delivery().read_here(whom, |actor| (actor.address, actor.role.module.clone()))?;
    let mut rollout = Rollout::new(runtime, code, &module, timeout)?;
    if module.is_durable {
        ensure!(all, "{}", ONLY_ALL);
        return rollout.upgrade_durable(&module);
    }
    let failed = rollout.upgrade_each(&[address]).pop();
    failed.map_or(Ok(()), |(_, failure)| Err(failure)).with_context(|| format!("cannot upgrade {whom}"))?;
    if all { rollout.upgrade_module(&module.name, [address].into_iter().collect()) } else { Ok(Upgraded::Actors(1)) }
}

/// Reads a module of the manifest again, and upgrades each of its actors that has other code.
pub fn reload(runtime: &'static Runtime, name: &str, timeout: Duration) -> Result<Upgraded> {
    let module = runtime.module(name)?;
    let mut rollout = Rollout::new(runtime, Code::Module(name), &module, timeout)?;
    if module.is_durable {
        rollout.upgrade_durable(&module)
    } else {
        rollout.upgrade_module(name, FxHashSet::default())
    }
}

struct Rollout {
    runtime: &'static Runtime,
    code: Arc<Module>,
    timeout: Duration,
    /// Each old role with its new one, by the old one's address. Actors that shared a role go on sharing one.
    roles: FxHashMap<*const Role, [Arc<Role>; 2]>,
}

impl Rollout {
    fn new(runtime: &'static Runtime, code: Code<'_>, current: &ModuleSpec, timeout: Duration) -> Result<Self> {
        let budget = runtime.application().budgets().memory.clone();
        let compile = |file: &Path, like: &ModuleSpec| runtime.catalog.compile(file, like.code.stack(), Some(&budget));
        let code = match code {
            Code::Module(name) => {
                let named = runtime.module(name)?;
                compile(named.file.as_deref().context("it has no file")?, &named)?
            }
            Code::File(file) => compile(file, current)?,
        };
        Ok(Self { runtime, code, timeout, roles: FxHashMap::default() })
    }

    /// The state of a durable actor crosses through the store. So its actors only stop, and start again when they are next used.
    fn upgrade_durable(&self, module: &ModuleSpec) -> Result<Upgraded> {
        self.code.check_durable().with_context(|| format!("the new code of {} cannot be durable", module.name))?;
        self.runtime.set_module(module.with_code(&self.code));
        let is_behind = |_: &str, role: &Role| role.module.name == module.name && !Arc::ptr_eq(role.code(), &self.code);
        let (began, stopping) = (Instant::now(), runtime::deactivate(self.runtime, is_behind));
        for &address in &stopping {
            let ended = Operator(self.runtime).await_end(address, self.timeout.saturating_sub(began.elapsed()), || ());
            ended.context("the module has the new code, and some of its actors have yet to stop: see --timeout")?;
        }
        Ok(if Arc::ptr_eq(&module.code, &self.code) { Upgraded::Actors(stopping.len()) } else { Upgraded::AllKeys })
    }

    /// Gives the code to later spawns of a module, and then to its living actors but for those in `tried`.
    fn upgrade_module(&mut self, name: &str, mut tried: FxHashSet<Address>) -> Result<Upgraded> {
        let registry = self.runtime.registry();
        if let Ok(current) = self.runtime.module(name) {
            self.runtime.set_module(current.with_code(&self.code));
        }
        let mut failures = Vec::new();
        // The second pass finds the actors that were being spawned or restarted during the first.
        for _ in 0..2 {
            let is_behind = |role: &Role| role.module.name == name && !Arc::ptr_eq(role.code(), &self.code);
            let behind = registry
                .slots()
                .filter_map(|slot| slot.read(|actor| is_behind(&actor.role).then_some(actor.address))?);
            let behind: Vec<_> = behind.filter(|&address| tried.insert(address)).collect();
            failures.extend(behind.chunks(AT_ONCE).flat_map(|some| self.upgrade_each(some)));
        }
        let done = tried.len() - failures.len();
        failures.retain(|(_, failure)| failure.status() != Status::NO_SUCH_ACTOR);
        for &(address, _) in &failures {
            if let Some((child, role)) = registry.supervised_as(address).zip(registry.role(address)) {
                child.set_role(role.with_code(&self.code));
            }
        }
        if let Some((address, first)) = failures.first() {
            let failed = failures.len();
            bail!("{done} upgraded and {failed} not, which get the new code when they restart; for {address}, {first}");
        }
        Ok(Upgraded::Actors(done))
    }

    /// Upgrades these actors side by side, and returns those that failed.
    fn upgrade_each(&mut self, addresses: &[Address]) -> Vec<(Address, Failure)> {
        let began = Instant::now();
        let waiters: Vec<_> = addresses.iter().map(|&address| self.order(address)).collect();
        let conclude = |(&address, waiter): (&Address, Outcome<Waiter<'_>>)| {
            let left = self.timeout.saturating_sub(began.elapsed());
            waiter.and_then(|waiter| self.await_outcome(address, &waiter, left)).err().map(|failure| (address, failure))
        };
        addresses.iter().zip(waiters).filter_map(conclude).collect()
    }

    fn order(&mut self, address: Address) -> Outcome<Waiter<'static>> {
        let runtime = self.runtime;
        let old = runtime.registry().role(address).ok_or_else(|| Failure::no_such_actor(Target::Address(address)))?;
        if !old.code().has_save() {
            return Err(
                Status::INVALID.because("its code cannot be upgraded: it has no `impl Upgrade`, or export `save`")
            );
        } else if !self.code.has_restore() {
            return Err(Status::INVALID.because("the new code has no `impl Upgrade`, or export `restore`"));
        }
        let [_, new] = self.roles.entry(Arc::as_ptr(&old)).or_insert_with(|| [old.clone(), old.with_code(&self.code)]);
        let waiter = runtime.delivery().waiters.add();
        runtime.upgrades.place(runtime, address, UpgradeOrder { role: Some(new.clone()), ticket: waiter.ticket })?;
        Ok(waiter)
    }

    fn await_outcome(&self, address: Address, waiter: &Waiter<'_>, left: Duration) -> Outcome {
        let timeout = humantime::format_duration(self.timeout);
        let late = |what| Status::TIMED_OUT.because(format!("{what} did not end within {timeout}: see --timeout"));
        let operator = Operator(self.runtime);
        let answer = operator.wait(waiter, left);
        if answer.is_none() && self.runtime.upgrades.withdraw(self.runtime, address, waiter.ticket) {
            return Err(late("its handlers, or the new code's `restore`,"));
        }
        let answer = answer.or_else(|| operator.wait(waiter, self.timeout));
        answer.ok_or_else(|| late("it has the new code, but `resume`"))?.map(drop)
    }
}
