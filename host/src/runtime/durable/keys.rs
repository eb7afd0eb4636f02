//! The node's durable modules, and the making of an actor for a key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;

use parking_lot::{Mutex, MutexGuard, RwLock};

use super::activation::Activation;
use super::eviction::{self, ActiveList};
use crate::actor::address::{Address, Target};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::key::{Key, Shard};
use crate::actor::mailbox::Leftovers;
use crate::actor::scope;
use crate::application::{Application, Code, Role, Tenant};
use crate::delivery::Activator;
use crate::durable::{self, Queue};
use crate::lifecycle::Lifecycle;
use crate::log::{Level, Speaker};
use crate::outbox::Outbox;
use crate::runtime::context::Context;
use crate::runtime::token::{NoInstance, RunToken};
use crate::runtime::{ACTOR_BYTES, Runtime};
use crate::store::Location;

/// Stored work activates no more of a tenant's actors while this many have yet to start.
const MAX_STARTING: usize = 512;

pub struct Keys {
    /// The role of each durable module's actors, by its qualified name. They are one family.
    roles: RwLock<BTreeMap<String, Arc<Role>>>,
    /// Where the store is, and its id. A node that has never had a durable module has none.
    location: RwLock<Option<(Location, String)>>,
    /// Whoever opens the store holds this.
    pub opening: Mutex<()>,
    pub queue: Queue,
    writer: Mutex<Option<JoinHandle<()>>>,
    pub(super) active: ActiveList,
    /// A key's name passes from one activation to the next under the lock of its shard.
    shards: Box<[Mutex<()>]>,
    is_closed: AtomicBool,
    /// The messages to or from durable actors that have been lost while no key could be activated.
    unhandled: AtomicUsize,
    /// Set while a simulation crashes. Actors then end at once, and nothing more is committed or sent.
    is_crashing: AtomicBool,
}

impl Default for Keys {
    fn default() -> Self {
        let (roles, location, opening, queue, writer, active, is_closed, unhandled, is_crashing) = Default::default();
        let shards = (0..=Shard::MAX).map(|_| Mutex::default()).collect();
        Self { roles, location, opening, queue, writer, active, shards, is_closed, unhandled, is_crashing }
    }
}

impl Keys {
    /// Makes these the durable modules of the application's owner, at the versions that keys are activated with.
    pub(in crate::runtime) fn set_modules(&self, runtime: &Runtime, application: &Application) {
        let (tenant, router) = (application.tenant, &runtime.delivery().router);
        let mut roles = self.roles.write();
        let old: BTreeMap<_, _> = roles.extract_if(.., |_, role| role.tenant() == tenant).collect();
        let durable = application.modules().filter(|module| module.is_durable).map(|module| {
            let name = tenant.qualify(&module.name).into_owned();
            let renewed = old.get(&name).and_then(|role| application.renew(role, true, Code::Unpinned));
            let role = renewed.unwrap_or_else(|| Role::founder(module.clone(), None, tenant));
            application.renew_family(&role);
            (name, role)
        });
        let new: BTreeMap<_, _> = durable.collect();
        let has_other_names = !new.keys().eq(old.keys());
        roles.extend(new);
        if has_other_names {
            router.set_durable(roles.keys().cloned().collect());
        }
        drop(roles);
        self.await_activations();
        if let Some(cluster) = router.cluster().filter(|_| has_other_names) {
            cluster.catch_up();
        }
    }

    pub fn modules(&self) -> Vec<String> {
        self.roles.read().keys().cloned().collect()
    }

    pub fn location(&self) -> Outcome<Location> {
        let location = self.location.read().as_ref().map(|(location, _)| location.clone());
        location.ok_or_else(|| Status::INVALID.because("this node has no durable module, and no store"))
    }

    pub fn store_id(&self) -> Option<String> {
        self.location.read().as_ref().map(|(_, id)| id.clone())
    }

    /// Notes the store, and the thread that writes to it. A simulation has no such thread.
    pub fn open(&self, location: Location, id: String, writer: Option<JoinHandle<()>>) {
        (*self.location.write(), *self.writer.lock()) = (Some((location, id)), writer);
    }

    /// From now on no key is activated, until this is called again with `false`.
    pub fn refuse_activations(&self, is_closed: bool) {
        self.is_closed.store(is_closed, Relaxed);
        self.await_activations();
    }

    /// Returns once each activation that is being made is in the registry.
    fn await_activations(&self) {
        self.shards.iter().for_each(|shard| drop(shard.lock()));
    }

    /// What a tenant loses does not fail the stop, so only the operator's messages count.
    pub(super) fn note_lost_message(&self, is_operators: bool) {
        self.unhandled.fetch_add((is_operators && self.is_closed.load(Relaxed)).into(), Relaxed);
    }

    /// How many accepted messages have been lost because no key could be activated.
    pub fn unhandled(&self) -> usize {
        self.unhandled.load(Relaxed)
    }

    /// Ends the writer. If it has no more to do, this returns once the store is free for another node.
    pub fn close_store(&self, is_idle: bool) {
        self.queue.close();
        if let Some(writer) = self.writer.lock().take().filter(|_| is_idle) {
            _ = writer.join();
        }
    }

    pub fn set_crashing(&self, is_crashing: bool) {
        self.is_crashing.store(is_crashing, Relaxed);
        self.refuse_activations(is_crashing);
    }

    pub(super) fn is_crashing(&self) -> bool {
        self.is_crashing.load(Relaxed)
    }

    pub(super) fn lock(&self, key: &Key) -> MutexGuard<'_, ()> {
        self.shards[usize::from(key.shard())].lock()
    }

    /// Makes the actor of a key that has none. The caller has the key's lock, and must schedule the actor. If this
    /// succeeds, the actor has taken `mail`.
    pub(super) fn create(&self, runtime: &'static Runtime, key: &Key, mail: &mut Leftovers) -> Outcome<RunToken> {
        if self.is_closed.load(Relaxed) {
            let is_clustered = runtime.delivery().router.cluster().is_some();
            let moving = || Status::UNAVAILABLE.because(format!("the node that has {key} is stopping"));
            return Err(if is_clustered { moving() } else { Failure::stopping() });
        }
        let role = self.roles.read().get(key.module()).cloned();
        let role = role.ok_or_else(|| Failure::no_such_actor(Target::Name(key.name())))?;
        if role.tenant().share.is_frozen() {
            role.tenant().check_is_running()?;
        }
        let price = ACTOR_BYTES + role.code().instance_bytes();
        let charge = Charge::new(&role.family.memory, price)?;
        let (registry, max) = (runtime.registry(), runtime.settings.actors);
        let (address, _) = registry.open(role.clone(), Address::NOBODY, None, max.0)?;
        let is_shared = self.location.read().as_ref().is_some_and(|(location, _)| location.is_shared());
        let activation = Activation::new(key.clone(), address, &role, is_shared);
        let outbox = Outbox::holding(Charge::none(&role.family.mail));
        let mut context = Context::new(runtime, address, role, charge, Lifecycle::unborn(None));
        (context.durable, context.outbox) = (Some(Box::new(activation)), outbox);
        registry.slot(address).mailbox.inherit_all(address, std::mem::take(mail));
        registry.add_name(address, key.name().clone());
        registry
            .names
            .register(key.name(), address, Address::NOBODY, || Ok(None))
            .expect("no other actor can take a key's name");
        self.active.add(runtime, address);
        Ok(RunToken::asleep(context, NoInstance::Unborn))
    }
}

impl Activator for &'static Runtime {
    fn activate(&self, key: &Key) -> Outcome<Address> {
        let runtime = *self;
        let family = runtime.keys.roles.read().get(key.module()).map(|role| role.family.clone());
        family.inspect(|family| eviction::make_room(runtime, family));
        let _lock = runtime.keys.lock(key);
        if let Some(address) = runtime.registry().names.lookup(key.name()) {
            return Ok(address);
        }
        let mut token = runtime.keys.create(runtime, key, &mut Leftovers::default())?;
        let address = token.address();
        runtime.local().scheduler.submit(token);
        Ok(address)
    }
}

impl durable::Node for Runtime {
    fn wake(&self, actor: Address) {
        let news = Envelope::empty(Kind::Stored, actor, 0);
        _ = self.registry().slot(actor).mailbox.post_urgent(actor, news).map(|woken| self.local().wake(woken));
    }

    fn nudge(&self, key: &Key) {
        self.delivery().nudge(Target::Name(key.name()));
    }

    fn modules(&self) -> Vec<String> {
        self.keys.modules()
    }

    fn owns(&self, key: &Key) -> bool {
        self.delivery().router.owns(key)
    }

    fn has_room(&self, module: &str) -> bool {
        let has_room =
            |tenant: &Tenant| Arc::strong_count(&tenant.starting) <= MAX_STARTING && !tenant.share.is_frozen();
        self.tenants.get(scope::tenant(module)).is_some_and(has_room) && !self.stop.is_requested()
    }

    fn log(&self, level: Level, about: Option<&Key>, text: std::fmt::Arguments<'_>) {
        let tenant = about.and_then(|key| self.tenants.get(scope::tenant(key.module())));
        Runtime::log(self).line(level, tenant.map_or(Speaker::Node, Tenant::speaker), text);
    }
}
