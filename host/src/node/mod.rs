//! The node: it wires actors to the scheduler, the sandbox, the sockets and the timers.
//!
//! Locks are held one at a time, or in this order: a supervisor's, a socket's or the dormitory's; a
//! family's gate or a slot's ties; and last a mailbox, a run queue, the names, the topics, a peer or the wheel.

mod context;
mod death;
mod events;
mod family;
mod hibernate;
mod household;
mod imports;
mod inspect;
mod metrics;
mod naming;
mod native;
mod outside;
mod pause;
mod post;
mod preempt;
mod ranking;
mod remote;
mod restore;
mod rollout;
mod save;
mod shutdown;
mod simulation;
mod slot;
mod spawn;
mod supervisor;
mod trace;
mod turn;
mod upgrade;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use anyhow::{Context as _, Result, ensure};
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, RwLock};

use self::context::Context;
use self::family::Blueprint;
use self::hibernate::Dormitory;
pub use self::inspect::ActorReport;
use self::metrics::Ledger;
pub use self::native::Handler;
use self::outside::Outside;
use self::pause::Pause;
use self::post::Due;
pub use self::ranking::{ActorLoad, Frame, Ranking};
pub use self::remote::NodeReport;
use self::remote::Remote;
pub use self::rollout::Code;
pub use self::save::Saved;
use self::shutdown::{StopRequest, StopTally};
use self::simulation::Simulation;
use self::slot::{Meter, Slot};
use self::supervisor::Supervisor;
pub use self::trace::{Sighting, Trace};
use self::turn::Actor;
use crate::actor::address::Address;
use crate::actor::budget::Budget;
use crate::actor::directory::Directory;
use crate::actor::limits::Limits;
use crate::actor::names::Names;
use crate::actor::topics::Topics;
use crate::checkpoint::Reader;
use crate::cluster::Cluster;
use crate::log::{Level, Log, Rate, Speaker};
use crate::manifest::{Manifest, ModuleEntry, Settings};
use crate::net::Net;
use crate::sandbox::{CompileLimits, Module, Sandbox, Source};
use crate::scheduler::Scheduler;
use crate::timer::Timers;

pub struct Node {
    directory: Directory<Slot>,
    scheduler: Scheduler<Actor>,
    names: Names,
    topics: Topics,
    timers: Timers<Due>,
    net: Net,
    sandbox: Sandbox<Context>,
    dormitory: Dormitory,
    outside: Outside,
    remote: Option<Remote>,
    blueprints: RwLock<BTreeMap<String, Arc<Blueprint>>>,
    /// The name of each file that the CLI has spawned, by its canonical path.
    file_names: Mutex<HashMap<PathBuf, String>>,
    supervisors: RwLock<BTreeMap<String, Arc<Supervisor>>>,
    memory: Arc<Budget>,
    /// The limits of a module that sets none.
    limits: Limits,
    pub settings: Settings,
    pub log: Log,
    stop_request: StopRequest,
    stopping: AtomicBool,
    stop_tally: Mutex<StopTally>,
    counters: CachePadded<Counters>,
    tallies: Box<[CachePadded<WorkerTally>]>,
    ledger: Ledger,
    /// The manifest's.
    folder: PathBuf,
    /// Its settings, for a checkpoint.
    settings_text: String,
    knows_singletons: bool,
    simulation: Option<Simulation>,
    pause: CachePadded<Pause>,
    checkpoints: Mutex<()>,
}

#[derive(Default)]
struct WorkerTally {
    /// The envelopes that it has handed to guests.
    delivered: Meter,
    busy_time: Meter,
}

#[derive(Default)]
struct Counters {
    spawned: AtomicU64,
    timers: AtomicUsize,
    dead_letters: AtomicU64,
    discarded_replies: AtomicU64,
    dead_letter_lines: Mutex<Rate>,
}

impl AsRef<Scheduler<Actor>> for Node {
    fn as_ref(&self) -> &Scheduler<Actor> {
        &self.scheduler
    }
}

impl Node {
    /// Compiles the manifest's modules, whose crates have been built, and starts the node's threads.
    /// They last as long as the process. With a seed, the node is a simulation, and the only one there.
    pub fn start(manifest: &Manifest, seed: Option<u64>) -> Result<Arc<Self>> {
        let node = Self::new(manifest, seed, Vec::new())?;
        for (name, entry) in &manifest.module {
            let file = entry.file.as_deref().context("a crate has not been built")?;
            let module = compile(&node.sandbox, file, entry.stack().0, &node.settings, None)?;
            node.blueprints.write().insert(name.clone(), node.draft(name, module, entry));
        }
        node.start_threads()
    }

    /// Goes on from a checkpoint. Only the manifest's settings count.
    pub fn resume(manifest: &Manifest, checkpoint: Reader) -> Result<Arc<Self>> {
        let node = Self::new(manifest, None, checkpoint.node.origins.iter().copied().map(Address).collect())?;
        ensure!(
            !checkpoint.node.is_clustered || node.remote.is_some() || std::env::var_os("WASPNEST_NATS").is_some(),
            "the checkpoint is of a node in a cluster: set WASPNEST_NATS to join again, or set it empty to run alone"
        );
        if node.remote.is_some() && manifest.may_lack_singletons {
            let warning = "this checkpoint is too old to say which actors are singletons: restore it with a PATH";
            node.log.line(Level::Warn, Speaker::Node, warning);
        }
        node.restore(checkpoint).context("cannot restore the checkpoint")?;
        node.start_threads()
    }

    /// `restored` has the origins of the addresses that it will take over.
    fn new(manifest: &Manifest, seed: Option<u64>, restored: Vec<Address>) -> Result<Arc<Self>> {
        let mut origin = Address::origin(seed.map_or_else(getrandom::u64, Ok)?);
        while restored.contains(&origin) {
            origin = Address::origin(getrandom::u64()?);
        }
        let cluster = if seed.is_some() { None } else { manifest.cluster.in_force(&manifest.folder)? };
        let cluster = cluster.map(|settings| Cluster::connect(settings, restored)).transpose()?;
        let mut settings = manifest.node.clone();
        let simulation = seed.map(|seed| Simulation::begin(seed, &mut settings));
        let workers = settings
            .workers
            .map_or_else(|| std::thread::available_parallelism().map(usize::from), |count| Ok(count.0))?;
        let weights = (0..workers).map(|worker| settings.weights.of(worker, settings.throughput.0));
        let (memory, limits) =
            (Budget::new("node.memory", settings.memory.0, None), Limits::default().with(&manifest.limits));
        let node = Self {
            directory: Directory::new(cluster.as_ref().map_or(origin, |cluster| cluster.id)),
            remote: cluster.map(|cluster| Remote::new(cluster, manifest, &limits, &memory)),
            scheduler: Scheduler::new(weights, settings.spare_threads.0),
            names: Names::default(),
            topics: Topics::default(),
            timers: Timers::default(),
            net: Net::new(settings.sockets.0).context("cannot set up epoll")?,
            sandbox: Sandbox::default(),
            dormitory: Dormitory::default(),
            outside: Outside::default(),
            blueprints: RwLock::default(),
            file_names: Mutex::default(),
            supervisors: RwLock::new(
                manifest
                    .supervisor
                    .iter()
                    .map(|(name, &policy)| (name.clone(), Supervisor::new(policy, Address::NOBODY)))
                    .collect(),
            ),
            stop_tally: Mutex::default(),
            knows_singletons: !manifest.may_lack_singletons,
            memory,
            limits,
            log: Log::start(settings.log, settings.log_format)?,
            settings,
            stop_request: StopRequest::default(),
            stopping: AtomicBool::new(false),
            counters: CachePadded::default(),
            ledger: Ledger::default(),
            folder: std::path::absolute(manifest.folder.join("."))?,
            settings_text: manifest.settings_text.clone(),
            simulation,
            pause: CachePadded::default(),
            checkpoints: Mutex::default(),
            tallies: (0..workers).map(|_| CachePadded::default()).collect(),
        };
        Ok(Arc::new(node))
    }

    fn start_threads(self: Arc<Self>) -> Result<Arc<Self>> {
        let node = self;
        node.join_cluster()?;
        if node.simulation.is_none() {
            node.scheduler.start(&node)?;
            node.thread("timers", |node| node.timers.run(|due| node.fire(due)))?;
            node.thread("hibernation", |node| node.hibernate_the_idle())?;
        }
        node.thread("sockets", |node| node.wait_for_sockets())?;
        node.thread("pages", |node| node.sandbox.prepare_memories())?;
        node.thread("watchdog", |node| node.scheduler.watch(|| node.sandbox.tick()))?;
        Ok(node)
    }

    /// Compiles a module, only to see that a node would take it.
    pub fn check(file: &Path, entry: &ModuleEntry, settings: &Settings) -> Result<()> {
        compile(&Sandbox::default(), file, entry.stack().0, settings, None).map(drop)
    }

    fn thread(self: &Arc<Self>, name: &str, run: fn(&Arc<Self>)) -> std::io::Result<()> {
        let node = self.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || run(&node)).map(drop)
    }

    /// Loads a file for the CLI. Its path says which module it is. The module is called `stem` if no other is, and
    /// otherwise by that path.
    fn load_file(&self, stem: &str, file: &Path) -> Result<Arc<Blueprint>> {
        let mut entry = ModuleEntry::default();
        let module = compile(&self.sandbox, file, entry.stack().0, &self.settings, Some(&self.memory))?;
        let path = entry.file.insert(std::fs::canonicalize(file)?).clone();
        let mut names = self.file_names.lock();
        let name = names
            .entry(path)
            .or_insert_with_key(|path| if self.ledger.knows(stem) { path.display().to_string() } else { stem.into() });
        Ok(self.draft(name, module, &entry))
    }

    fn draft(&self, name: &str, module: Arc<Module<Context>>, entry: &ModuleEntry) -> Arc<Blueprint> {
        let (limits, granted, departed) = (self.limits.with(&entry.limits), entry.grants.clone(), self.ledger.of(name));
        Arc::new(Blueprint { name: name.into(), file: entry.file.clone(), module, limits, granted, departed })
    }
}

fn compile(
    sandbox: &Sandbox<Context>,
    file: &Path,
    stack: usize,
    settings: &Settings,
    budget: Option<&Arc<Budget>>,
) -> Result<Arc<Module<Context>>> {
    let load = || {
        let (found, most) = (std::fs::metadata(file)?, settings.module_size);
        ensure!(found.is_file(), "it is not a file");
        ensure!(found.len() <= most.0 as u64, "it is over the limit `node.module_size` ({most})");
        let limits = Some(CompileLimits { memory: settings.compile_memory, time: settings.compile_time });
        sandbox.load(Source { file, bytes: std::fs::read(file)?, stack, limits, budget })
    };
    load().with_context(|| format!("cannot load {}", file.display()))
}
