//! Runs actors: their turns, the imports that they call, and their starts, upgrades and ends.
//!
//! The layers below have the rules, and know nothing of instances or of each other. Here they meet the sandbox. Start
//! reading at `turn.rs`.

mod awake;
mod callback;
mod context;
mod crashes;
mod durable;
mod files;
mod hibernation;
mod image;
mod imports;
mod native;
mod pause;
mod preemption;
mod reaper;
mod renewal;
mod restarts;
mod simulation;
mod spawn;
mod stop;
mod switch;
mod token;
mod tracing;
mod trial;
mod turn;
mod upgrade;

use std::collections::BTreeMap;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

pub use self::awake::AwakeList;
use self::context::Context;
pub use self::crashes::Crash;
use self::crashes::Crashes;
pub use self::durable::{Keys, deactivate, rebalance};
use self::files::FileReads;
pub use self::image::{References, export, export_interrupted, export_memory, import, references};
pub use self::native::{Handler, add_native};
pub use self::pause::{Pause, Paused, Urgency};
pub use self::renewal::renew;
pub use self::restarts::{resume_restarts, review_restart};
pub use self::simulation::Simulation;
pub use self::spawn::{ACTOR_BYTES, NewActor, spawn};
use self::stop::Stop;
pub use self::switch::{Mode as SwitchMode, Switch, Switches};
pub use self::token::RunToken;
pub use self::tracing::{Sighting, Trace, Tracers};
pub use self::trial::try_out;
pub use self::upgrade::{Goal, Overdue, UpgradeOrder, UpgradeOrders};
use crate::actor::address::Address;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::Reason;
use crate::application::{Application, Branches, Catalog, Tenant, Tenants};
use crate::clock;
use crate::delivery::{Delivery, Due, Local};
use crate::log::Log;
use crate::manifest::Settings;
use crate::registry::{Deadline, Meter, Registry};
use crate::resources::Services;
use crate::sandbox::Sandbox;
use crate::scheduler::Scheduler;
use crate::supervision::Supervisor;

/// All that the actors of one node share. It lasts as long as the process, as the node's threads do.
///
/// Each field keeps its own rules behind its own locks. `docs/architecture.md` has the order of those locks.
pub struct Runtime {
    pub services: Services<RunToken>,
    pub settings: Settings,
    pub catalog: Catalog,
    pub tenants: Tenants,
    /// The supervisors that have a table in a manifest, by their qualified names.
    pub supervisors: Mutex<BTreeMap<String, Arc<Supervisor>>>,
    pub branches: Branches,
    pub awake: AwakeList,
    pub keys: Keys,
    pub pause: CachePadded<Pause>,
    pub upgrades: UpgradeOrders,
    pub switches: Switches,
    /// The states that actors which have yet to start take over from another node, in place of `init`.
    pub handed_over: Mutex<BTreeMap<Address, Vec<u8>>>,
    pub tracers: Tracers,
    pub crashes: Crashes,
    pub stop: Stop,
    pub simulation: Option<Simulation>,
    /// By worker index.
    pub workers: Box<[CachePadded<WorkerMeters>]>,
    file_reads: FileReads,
}

#[derive(Default)]
pub struct WorkerMeters {
    /// The envelopes that the worker has handed to guests.
    pub delivered: Meter,
    pub busy_time: Meter,
}

impl AsRef<Scheduler<RunToken>> for Runtime {
    fn as_ref(&self) -> &Scheduler<RunToken> {
        &self.local().scheduler
    }
}

/// A sandbox whose modules are linked to this runtime's imports.
pub fn sandbox() -> Sandbox {
    Sandbox::new::<Context>()
}

impl Runtime {
    pub fn new(
        services: Services<RunToken>,
        settings: Settings,
        catalog: Catalog,
        tenants: Tenants,
        simulation: Option<Simulation>,
    ) -> &'static Self {
        let runtime: &'static Self = Box::leak(Box::new(Self {
            workers: (0..services.delivery.local.scheduler.workers()).map(|_| CachePadded::default()).collect(),
            awake: AwakeList::new(&settings),
            keys: Keys::default(),
            services,
            settings,
            catalog,
            tenants,
            supervisors: Mutex::default(),
            branches: Branches::default(),
            pause: CachePadded::default(),
            upgrades: UpgradeOrders::default(),
            switches: Switches::default(),
            handed_over: Mutex::default(),
            tracers: Tracers::default(),
            crashes: Crashes::default(),
            stop: Stop::default(),
            simulation,
            file_reads: FileReads::default(),
        }));
        runtime.delivery().activator.get_or_init(|| Box::new(runtime));
        runtime
    }

    #[inline]
    pub fn delivery(&self) -> &Delivery<RunToken> {
        &self.services.delivery
    }

    #[inline]
    pub fn local(&self) -> &Local<RunToken> {
        &self.delivery().local
    }

    #[inline]
    pub fn registry(&self) -> &Registry<RunToken> {
        &self.local().registry
    }

    pub fn log(&self) -> &Log {
        &self.local().log
    }

    /// The operator's application.
    pub fn application(&self) -> Arc<Application> {
        self.tenants.operator.application()
    }

    /// Makes this the application that every later start of its owner's gets its role from. Living actors keep theirs until
    /// [`renew`].
    pub fn set_application(&self, application: Arc<Application>) {
        application.tenant.set_application(application.clone());
        self.keys.set_modules(self, &application);
    }

    /// Call this before a tenant gets its first actor. From then on, the workers' time is divided.
    pub fn add_tenant(&self, name: &str) -> &'static Tenant {
        self.tenants.operator.share.set(self.settings.share.0, usize::MAX);
        self.local().scheduler.divide_time();
        self.tenants.get_or_add(name)
    }

    /// Gives an actor its next turn, or the next slice of its callback, ahead of all others. This can miss an actor that is
    /// between two queues.
    pub fn expedite(&self, address: Address) {
        self.local().scheduler.expedite(|token| token.address() == address, |job| job == address.0);
    }

    /// The envelopes that have been handed to guests.
    pub fn delivered(&self) -> u64 {
        self.workers.iter().map(|worker| worker.delivered.get()).sum()
    }

    /// Does what an entry of the timer wheel was set for.
    pub fn fire(&'static self, due: Due) {
        let post = |to: Address, kind, id| self.local().wake(self.delivery().answer(to, Envelope::empty(kind, to, id)));
        match due {
            Due::Timer(to, id) => post(to, Kind::Timer, id.0),
            Due::Alarm(to) => post(to, Kind::Alarm, clock::now()),
            Due::Durable(to) => post(to, Kind::Stored, 0),
            Due::Eviction => durable::review(self),
            Due::Rebalance => _ = rebalance(self),
            Due::ShutOut(service) => self.local().shut_visitors_out(service),
            Due::Socket(socket) => self.services.net.expire(socket, &self.services),
            Due::Deadline(address, Deadline::Stop) => {
                self.local().kill(address, Reason::CutOff.because("cut off at its `stop_timeout`"));
            }
            Due::Deadline(address, Deadline::Restart) => match self.pause.try_hold_off() {
                Some(_guard) => review_restart(self, address),
                None => self.local().set_deadline(address, Deadline::Restart, clock::now() + clock::MILLISECOND),
            },
        }
    }
}
