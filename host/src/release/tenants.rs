//! The releases of each tenant, and the threads that keep them in line with the operator's manifest and the cluster.
//!
//! All that a tenant can make slow runs in a thread of its own, so that no other tenant and no operator waits for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, RwLock};

use super::archive::Archive;
use super::fleet::{self, LOOK_EVERY, POLL};
use super::history::History;
use super::shelf::Shelf;
use super::{Releases, tenancy};
use crate::actor::scope;
use crate::admin::{self, Checkpointer, Operator};
use crate::application::Standing;
use crate::log::Level;
use crate::manifest::{Manifest, TenantEntry};
use crate::runtime::Runtime;

/// The node's start and the operator's deploy wait this long for the tenants whose terms they change.
const PATIENCE: Duration = Duration::from_secs(2);

/// A command for a tenant waits this long for it to start.
const START_PATIENCE: Duration = Duration::from_secs(60);

/// This many tenants' records are read from NATS at each poll.
const LOOKS_IN_A_POLL: usize = 20;

/// A release that cannot be loaded may take long to fail.
const LOOK_AFTER_TROUBLE: Duration = Duration::from_secs(10);

pub struct Tenants {
    runtime: &'static Runtime,
    checkpointer: &'static Checkpointer,
    home: Arc<Manifest>,
    /// The operator's, beside which the tenants' are.
    archive: Option<Archive>,
    by_name: RwLock<BTreeMap<Arc<str>, &'static Releases>>,
    /// The tables that were last followed.
    tables: Mutex<Option<BTreeMap<String, TenantEntry>>>,
    threads: Once,
}

impl Tenants {
    pub(super) fn new(
        runtime: &'static Runtime,
        checkpointer: &'static Checkpointer,
        home: Arc<Manifest>,
        archive: Option<Archive>,
    ) -> &'static Self {
        let (by_name, tables) = Default::default();
        Box::leak(Box::new(Self { runtime, checkpointer, home, archive, by_name, tables, threads: Once::new() }))
    }

    pub(super) fn get(&self, name: &str) -> Option<&'static Releases> {
        self.by_name.read().get(name).copied()
    }

    pub(super) fn get_or_add(&self, name: &str) -> &'static Releases {
        let add = || {
            let operator = Operator { runtime: self.runtime, tenant: self.runtime.tenants.get_or_add(name) };
            let shelf = Shelf::new(self.archive.as_ref().map(|archive| archive.of_tenant(name)));
            let releases =
                Releases::new(operator, self.checkpointer, self.home.clone(), shelf, History::of_new_tenant());
            &*Box::leak(Box::new(releases))
        };
        self.by_name.write().entry(name.into()).or_insert_with(add)
    }

    /// For a command. With `awaits_start`, a tenant that is starting is waited for.
    pub fn find(&self, name: &str, awaits_start: bool) -> Result<&'static Releases> {
        let releases = self.get(name).filter(|releases| releases.has_table.load(Relaxed));
        let releases =
            releases.with_context(|| format!("no tenant {name:.255}: the manifest has no [tenant.{name:.255}]"))?;
        admin::wait_until(START_PATIENCE, || !awaits_start || releases.tenant.standing() != Standing::Starting);
        Ok(releases)
    }

    /// For a removal, which also works on what is left of a tenant that has no table any more.
    pub fn find_any(&self, name: &str) -> Result<&'static Releases> {
        scope::check_tenant(name).map_err(anyhow::Error::msg)?;
        let has_record =
            || self.archive.as_ref().is_some_and(|archive| !matches!(archive.of_tenant(name).read(), Ok(None)));
        ensure!(self.get(name).is_some() || has_record(), "no tenant {name}");
        Ok(self.get_or_add(name))
    }

    /// Gives each tenant the terms that the operator's application has for it. A simulation has no tenants.
    pub(super) fn follow_manifest(&'static self) {
        let (runtime, application, mut followed) = (self.runtime, self.runtime.application(), self.tables.lock());
        let tables = &application.rules.tenants;
        if followed.as_ref() == Some(tables) || runtime.simulation.is_some() {
            return;
        }
        let before = followed.replace(tables.clone());
        let known: Vec<_> = self.by_name.read().keys().cloned().collect();
        let names: BTreeSet<_> = known.iter().map(|name| &**name).chain(tables.keys().map(String::as_str)).collect();
        if names.is_empty() {
            return;
        }
        let changed =
            names.into_iter().filter(|&name| before.as_ref().is_none_or(|old| old.get(name) != tables.get(name)));
        let changed: Vec<_> = changed.map(|name| self.get_or_add(&runtime.add_tenant(name).name)).collect();
        runtime.tenants.set_terms(tables);
        let (done, all_done) = channel();
        for releases in changed {
            let (tenant, has_table) = (releases.tenant, tables.contains_key(&*releases.tenant.name));
            let is_new = !releases.has_table.swap(has_table, Relaxed) && has_table;
            if is_new || !has_table {
                tenant.set_standing(if is_new { Standing::Starting } else { Standing::Absent });
            }
            take_terms(releases, is_new, done.clone());
        }
        drop(done);
        // No thread sends anything, so this returns when the last one has ended.
        _ = all_done.recv_timeout(PATIENCE);
        self.threads.call_once(|| {
            spawn("usage", move || admin::keep_measuring(runtime));
            runtime.delivery().router.cluster().inspect(|_| spawn("tenants", move || self.keep_looking()));
        });
    }

    /// Looks at each tenant's record in turn, and sooner if one of its singletons has no node.
    fn keep_looking(&self) {
        let mut looked_at = BTreeMap::<_, Instant>::new();
        while !self.runtime.stop.is_requested() {
            std::thread::sleep(POLL);
            if self.runtime.delivery().router.cluster().is_none_or(|cluster| cluster.view().check_standing().is_err()) {
                continue;
            }
            let mut due: Vec<_> = self.by_name.read().values().copied().collect();
            due.retain(|releases| releases.has_table.load(Relaxed) && !releases.record.is_locked());
            due.retain(|releases| {
                let pause = if releases.status().trouble.is_some() { LOOK_AFTER_TROUBLE } else { LOOK_EVERY };
                let last = looked_at.get(&releases.tenant.name);
                last.is_none_or(|last| last.elapsed() >= pause)
                    || (pause == LOOK_EVERY && fleet::needs_standby(releases))
            });
            due.sort_by_cached_key(|releases| looked_at.get(&releases.tenant.name).copied());
            for releases in due.into_iter().take(LOOKS_IN_A_POLL) {
                looked_at.insert(releases.tenant.name.clone(), Instant::now());
                spawn("tenant", move || {
                    _ = releases.record.try_lock().map(|mut record| fleet::look(releases, &mut record))
                });
            }
        }
    }
}

fn take_terms(releases: &'static Releases, is_new: bool, done: Sender<()>) {
    spawn("tenant", move || {
        let (_done, mut record) = (done, releases.record.lock());
        if is_new && let Err(error) = tenancy::open(releases, &mut record) {
            releases.log(Level::Error, format_args!("{error:#}"));
        }
        // A new tenant waits for the cluster's record. Any other takes its terms even if NATS does not answer.
        if !is_new {
            tenancy::align(releases, &mut record);
        }
        fleet::look(releases, &mut record);
    });
}

/// Waits for as long as the system has no thread to spare.
fn spawn(name: &str, work: impl FnOnce() + Clone + Send + 'static) {
    while std::thread::Builder::new().name(name.into()).spawn(work.clone()).is_err() {
        std::thread::sleep(POLL);
    }
}
