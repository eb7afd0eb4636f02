//! Finds what would fail in a change, before anything changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};

use super::plan::{Change, Fate, Plan};
use super::report::{self, Outcome};
use crate::actor::address::Address;
use crate::actor::failure::Failure;
use crate::actor::key::Key;
use crate::actor::shapes::{self, Interface};
use crate::admin::{self, Operator};
use crate::application::ModuleSpec;
use crate::runtime::{self, Runtime, Switch, SwitchMode};
use crate::store;

/// New code for a durable module is tried on the states of this many active keys, and of as many others.
const SAMPLE: usize = 500;

const MAX_WARNINGS: usize = 20;

/// Returns what the change would do.
pub fn check(change: &Change) -> Result<Outcome> {
    let (runtime, plan) = (change.runtime, Plan::new(change));
    if let Some(cause) = explain_stuck(runtime, &plan) {
        bail!(cause);
    }
    let is_taken = |key: &&str| !change.new.is_singleton(key) && admin::holder_here(change.operator(), key).is_some();
    if let Some(name) = plan.starts(change).find(is_taken) {
        bail!("cannot start {name}: another actor has that name");
    }
    let (tenant, switch) = (change.new.tenant, runtime.switches.of(change.new.tenant));
    switch.prepare(SwitchMode::Rehearsal, Vec::new());
    enlist(runtime, &switch, &plan);
    let (upgraded, failures) = switch.run(runtime, change.timeout);
    runtime.switches.finish(runtime, tenant);
    if let Some(cause) = explain_failures(runtime, &failures) {
        bail!(cause);
    }
    let unsavable = change.new.modules().filter(|module| !tenant.is_operator() && !module.code.can_hibernate());
    let warn = |module: &Arc<ModuleSpec>| {
        format!("module {} cannot hibernate, so a checkpoint has its actors as killed", module.name)
    };
    let mut warnings: Vec<_> = unsavable.map(warn).collect();
    for new in change.new.modules().filter(|module| change.has_new_code(&module.name)) {
        let old = change.old.module(&new.name)?;
        if new.is_durable && old.is_durable {
            check_stored_states(change, &plan, &old, new)?;
        }
        warnings.extend(changes_of_interface(change.operator(), &old, new));
    }
    let count = |is_wanted: fn(&Fate) -> bool| plan.all(is_wanted).len();
    Ok(Outcome {
        upgraded: upgraded + count(|fate| matches!(fate, Fate::Deactivate)),
        restarted: count(|fate| matches!(fate, Fate::Restart | Fate::Replace)),
        started: plan.starts(change).filter(|key| !change.old.is_singleton(key)).count(),
        stopped: count(|fate| matches!(fate, Fate::Stop)),
        warnings,
        ..Outcome::default()
    })
}

pub fn enlist(runtime: &Runtime, switch: &Switch, plan: &Plan) {
    for step in &plan.steps {
        if let Fate::Upgrade(role) = &step.fate {
            switch.enlist(runtime, step.address, role.clone());
        }
    }
}

pub fn explain_stuck(runtime: &Runtime, plan: &Plan) -> Option<String> {
    let mut stuck = BTreeMap::<_, Vec<_>>::new();
    for step in plan.steps.iter().filter(|step| matches!(step.fate, Fate::Stuck)) {
        stuck.entry(&step.role.module.name).or_default().push(step.address);
    }
    let explain = |(module, actors): (&&String, &Vec<_>)| {
        format!(
            "cannot upgrade {}: both versions of the module {module} need an `impl Upgrade`; or let such actors lose their \
             state, with `restart_on_deploy = true` under [module.{module}]",
            report::labels(runtime, actors)
        )
    };
    stuck.iter().map(explain).reduce(|first, next| format!("{first}\n{next}"))
}

pub fn explain_failures(runtime: &Runtime, failures: &[(Address, Failure)]) -> Option<String> {
    let ((first, cause), others) = failures.split_first()?;
    let others: Vec<_> = others.iter().map(|&(address, _)| address).collect();
    let rest = (!others.is_empty()).then(|| format!("; nor {}", report::labels(runtime, &others)));
    Some(format!("cannot upgrade {}: {cause}{}", report::label(runtime, *first), rest.unwrap_or_default()))
}

/// A state that the old code cannot read either stands in no release's way.
fn check_stored_states(change: &Change, plan: &Plan, old: &Arc<ModuleSpec>, new: &Arc<ModuleSpec>) -> Result<()> {
    let (Operator { runtime, tenant }, began) = (change.operator(), Instant::now());
    let (mut store, module) = (admin::open_store(runtime)?, tenant.qualify(&new.name));
    let active = plan.steps.iter().filter(|step| step.role.module.name == new.name).take(SAMPLE);
    let active = active.filter_map(|step| {
        runtime.delivery().router.key(&tenant.qualify(&report::label(runtime, step.address))).ok()?
    });
    let others = store::first_keys(&mut store, &module, SAMPLE as i64)?;
    let keys = active.chain(others.iter().filter_map(|key| Key::new(&module, key).ok()));
    // These trials take processor time outside a tenant's share.
    for key in keys.take_while(|_| tenant.is_operator() || began.elapsed() < change.timeout) {
        let Some(state) = store::state(&mut store, &key)? else { continue };
        let refusal = |module| {
            let tried = runtime::try_out(runtime, tenant, module, |guest| guest.activate(state.version, &state.bytes));
            tried.err().filter(|failure| !failure.was_hindered).map(|failure| failure.exit)
        };
        if let Some(exit) = refusal(new).filter(|_| refusal(old).is_none()) {
            bail!("the new code cannot activate {key}: it {exit}");
        }
    }
    Ok(())
}

fn changes_of_interface(
    Operator { runtime, tenant }: Operator,
    old: &Arc<ModuleSpec>,
    new: &Arc<ModuleSpec>,
) -> Vec<String> {
    let shapes = [old, new]
        .map(|module| runtime::try_out(runtime, tenant, module, |guest| guest.describe_shapes()).unwrap_or_default());
    let changes = shapes::changes(
        Interface { methods: old.code.methods(), shapes: &shapes[0] },
        Interface { methods: new.code.methods(), shapes: &shapes[1] },
    );
    changes.iter().take(MAX_WARNINGS).map(|change| format!("module {}: {change:.1000}", new.name)).collect()
}
