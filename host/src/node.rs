//! Builds a node's parts, wires them together, and starts their threads. It has none of their rules.

use std::io;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use crate::actor::address::Address;
use crate::actor::budget::Budget;
use crate::admin::{self, Checkpointer, Metrics, Operator, Stopped};
use crate::application::{Application, Budgets, Catalog};
use crate::checkpoint::Reader;
use crate::cluster::Cluster;
use crate::delivery::{Delivery, Local};
use crate::durable::Writer;
use crate::log::{Level, Log, Speaker};
use crate::manifest::{Durability, Manifest, ModuleEntry, Settings};
use crate::net::Net;
use crate::registry::Registry;
use crate::remote::Remote;
use crate::resources::Services;
use crate::routing::Router;
use crate::runtime::{self, Runtime, Simulation};
use crate::scheduler::Scheduler;
use crate::store::{self, Access, Location, Store};
use crate::supervision::Supervisor;

/// A node and its threads last as long as the process.
pub struct Node {
    pub runtime: &'static Runtime,
    pub checkpointer: Checkpointer,
    pub metrics: Metrics,
}

impl Node {
    /// Compiles the manifest's modules, whose crates have been built. With a seed, the node is a simulation, and must be the
    /// only node in its process.
    pub fn start(manifest: &Manifest, seed: Option<u64>) -> Result<&'static Self> {
        let runtime = build_runtime(manifest, seed, Vec::new())?;
        load_modules(runtime, manifest, false)?;
        Self::run(runtime, manifest)
    }

    /// Goes on from a checkpoint. The manifest's modules and actors do not count, but for its singletons and its
    /// durable modules, whose crates have been built.
    pub fn resume(manifest: &Manifest, checkpoint: Reader) -> Result<&'static Self> {
        let runtime = build_runtime(manifest, None, checkpoint.node.origins.clone())?;
        let is_clustered = runtime.delivery().router.cluster().is_some();
        ensure!(
            !checkpoint.node.is_clustered || is_clustered || std::env::var_os("WASPNEST_NATS").is_some(),
            "the checkpoint is of a node in a cluster: set WASPNEST_NATS to join again, or set it empty to run alone"
        );
        if is_clustered && manifest.may_lack_singletons {
            let warning = "this checkpoint is too old to say which actors are singletons: restore it with a PATH";
            runtime.log().line(Level::Warn, Speaker::Node, warning);
        }
        load_modules(runtime, manifest, true)?;
        admin::restore(runtime, checkpoint).context("cannot restore the checkpoint")?;
        Self::run(runtime, manifest)
    }

    /// Compiles a module, only to see that a node would take it.
    pub fn check(file: &Path, entry: &ModuleEntry, settings: &Settings) -> Result<()> {
        let code = Catalog::new(runtime::sandbox(), settings).compile(file, entry.stack().0, None)?;
        if entry.durable == Durability::No {
            Ok(())
        } else {
            code.check_durable().context(format!("{} cannot be durable", file.display()))
        }
    }

    /// The cluster comes first, so that a restored node has settled its global names before any actor runs.
    fn run(runtime: &'static Runtime, manifest: &Manifest) -> Result<&'static Self> {
        let store_id = open_store(runtime, manifest)?;
        if let Some(cluster) = runtime.delivery().router.cluster() {
            let remote = Remote::new(runtime, store_id);
            thread("spawns", move || remote.spawns.run(runtime))?;
            thread("topics", move || remote.published.run(runtime))?;
            cluster.join(remote, runtime.application().budgets().memory.clone())?;
        }
        let (local, sandbox) = (runtime.local(), &runtime.catalog.sandbox);
        // In a simulation, the thread that waits for an answer takes the turns and fires the timers.
        if runtime.simulation.is_none() {
            local.scheduler.start(runtime)?;
            thread("timers", move || local.timers.run(|due| runtime.fire(due)))?;
            thread("hibernation", move || runtime.awake.run(runtime))?;
            thread("pages", move || sandbox.prefault())?;
        }
        thread("sockets", move || runtime.services.wait_for_sockets())?;
        thread("watchdog", move || local.scheduler.watch(|| sandbox.tick()))?;
        let (checkpointer, metrics) = (Checkpointer::new(runtime, manifest), Metrics::new(runtime));
        Ok(Box::leak(Box::new(Self { runtime, checkpointer, metrics })))
    }

    /// From now on, starts each singleton whenever no node has it, and runs the stored work that is due.
    pub fn stand_by(&self) -> io::Result<()> {
        let runtime = self.runtime;
        runtime.keys.queue.sweep_now();
        if runtime.application().singletons().is_empty() {
            Ok(())
        } else {
            thread("singletons", move || admin::keep_singletons(runtime))
        }
    }

    /// Starts the manifest's actors in a simulation: at first, and again after each crash.
    pub fn start_simulated(&self, manifest: &Manifest) -> Result<()> {
        add_supervisors(self.runtime, manifest);
        manifest.actor.iter().try_for_each(|entry| self.operator().launch(entry, None).map(drop))?;
        Ok(self.stand_by()?)
    }

    pub fn operator(&self) -> Operator {
        Operator(self.runtime)
    }

    /// Logs a line of the node's own.
    pub fn log(&self, level: Level, text: impl std::fmt::Display) {
        self.runtime.log().line(level, Speaker::Node, text);
    }

    pub fn shut_down(&self, checkpoint: Option<&Path>) -> Stopped {
        admin::shut_down(self.runtime, &self.checkpointer, checkpoint)
    }
}

fn load_modules(runtime: &Runtime, manifest: &Manifest, only_durable: bool) -> Result<()> {
    for (name, entry) in &manifest.module {
        let is_durable = match entry.durable {
            Durability::WherePossible => runtime.delivery().router.cluster().is_none() || manifest.store()?.is_shared(),
            other => other == Durability::Yes,
        };
        if is_durable || !only_durable {
            let module = runtime.catalog.load(name, entry, runtime.application().limits(), is_durable)?;
            let of_actors = manifest.actor.iter().filter(|actor| actor.module == *name).flat_map(|actor| &actor.expose);
            for exposure in of_actors.chain([&entry.expose]) {
                exposure
                    .check(module.code.methods())
                    .with_context(|| format!("`expose` is wrong for the module {name}"))?;
            }
            runtime.set_module(module);
        }
    }
    Ok(())
}

/// If the node has durable modules, opens their store, starts the writer, and returns the store's id.
fn open_store(runtime: &'static Runtime, manifest: &Manifest) -> Result<Option<String>> {
    let (modules, cluster) = (runtime.keys.modules(), runtime.delivery().router.cluster());
    let Some(first) = modules.first() else { return Ok(None) };
    let location = if runtime.simulation.is_some() { Location::Memory } else { manifest.store()? };
    ensure!(
        location.is_shared() || cluster.is_none(),
        "the module {first} is durable, and a cluster needs a store that all of its nodes share, or each would have its own \
         state for a key: set WASPNEST_STORE to a `postgres://` URL"
    );
    // A frozen node's locks must be gone by the time that its keys move.
    let lease = manifest.cluster.lease();
    let mut store = Store::open(&location, Access::Node { max_stall: lease * 3 / 4 })?;
    // In a cluster, other nodes may have other modules.
    for stranded in store::modules(&mut store)?.iter().filter(|used| cluster.is_none() && !modules.contains(used)) {
        let warning = format_args!(
            "the store has been used by the module {stranded}, which is not durable here: its keys are kept"
        );
        runtime.log().line(Level::Warn, Speaker::Node, warning);
    }
    let (id, grace) = (store.id().into(), lease / 16);
    let writer = Writer::new(store, &runtime.keys.queue, location.is_shared(), modules, grace);
    let thread = match &runtime.simulation {
        Some(simulation) => {
            simulation.set_writer(writer);
            None
        }
        None => {
            runtime.log().line(Level::Info, Speaker::Node, format_args!("durable actors are kept in {location}"));
            Some(
                std::thread::Builder::new()
                    .name("store".into())
                    .spawn(move || writer.run(&runtime.keys.queue, runtime))?,
            )
        }
    };
    runtime.keys.open(location, thread);
    Ok(Some(id))
}

/// `restored` has the origins of the addresses that the node will take over from a checkpoint.
fn build_runtime(manifest: &Manifest, seed: Option<u64>, restored: Vec<Address>) -> Result<&'static Runtime> {
    let mut origin = Address::origin(seed.map_or_else(getrandom::u64, Ok)?);
    while restored.contains(&origin) {
        origin = Address::origin(getrandom::u64()?);
    }
    let cluster = if seed.is_some() { None } else { manifest.cluster.in_force(&manifest.folder)? };
    let cluster = cluster.map(|settings| Cluster::connect(settings, restored)).transpose()?;

    let mut settings = manifest.node.clone();
    let simulation = seed.map(|seed| Simulation::begin(seed, &mut settings));
    let workers =
        settings.workers.map_or_else(|| std::thread::available_parallelism().map(usize::from), |count| Ok(count.0))?;
    let weights = (0..workers).map(|worker| settings.weights.of(worker, settings.throughput.0));

    let net = Net::new(settings.sockets.0).context("cannot set up epoll")?;
    let budgets = Budgets { memory: Budget::new("node.memory", settings.memory.0, None), sockets: net.budget.clone() };
    let application = Application::new(manifest, budgets.clone(), cluster.is_some())?;
    let local = Local::new(
        Registry::new(cluster.as_ref().map_or(origin, |cluster| cluster.id)),
        Scheduler::new(weights, settings.spare_threads.0),
        Log::start(settings.log, settings.log_format)?,
    );
    let node_mail = Budget::new("family_mail", application.limits().family_mail.0, Some(budgets.memory));
    let services = Services::new(Delivery::new(local, Router::new(cluster), node_mail), net);
    let catalog = Catalog::new(runtime::sandbox(), &settings);
    let runtime = Runtime::new(services, settings, catalog, application, simulation);
    add_supervisors(runtime, manifest);
    Ok(runtime)
}

fn add_supervisors(runtime: &Runtime, manifest: &Manifest) {
    let supervisors =
        manifest.supervisor.iter().map(|(name, &policy)| (name.clone(), Supervisor::new(policy, Address::NOBODY)));
    runtime.supervisors.lock().extend(supervisors);
}

pub fn thread(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop)
}
