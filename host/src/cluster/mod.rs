//! One node's part in a cluster. NATS carries the bytes, and its key-value store decides who is a member and
//! who has a name. `docs/cluster.md` has the rules.
//!
//! Everything that waits for NATS runs in async tasks, which one thread at a time drives. Other threads read the
//! [`View`], and queue frames at a [`Peer`]. Neither lock is held while the node is called.

mod archive;
mod buckets;
mod claims;
mod driver;
mod feed;
mod frame;
mod lanes;
mod link;
mod membership;
mod peer;
mod requests;
mod revisions;
mod settings;
mod store;
mod transport;
mod view;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_nats::Client;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};

pub use self::archive::Archive;
use self::driver::Driver;
pub use self::frame::{Answer, Command, Frame, Query, Spawn};
pub use self::lanes::{Credit, Letter};
pub use self::peer::{Author, InFlight, Peer, PendingCall, RemoteChild};
pub use self::requests::Requests;
use self::settings::Events;
pub use self::settings::Settings;
use self::store::Store;
pub use self::view::{Member, View};
use crate::actor::address::Address;
use crate::actor::budget::Budget;
use crate::actor::failure::Failure;
use crate::log::Level;

/// What the cluster needs from its node. No method may block.
pub trait Handler: Send + Sync {
    /// Handles a frame that `peer` has sent on behalf of `tenant`. An error breaks the link.
    fn receive(&self, peer: &Arc<Peer>, tenant: &str, frame: Frame<'_>, body: &[u8]) -> Result<(), Failure>;
    /// The link to `peer` has broken. `in_flight` holds everything that was under way on it.
    fn lose(&self, peer: &Peer, in_flight: InFlight, cause: &Failure);
    /// A link works again. What was sent since it broke is lost.
    fn resume(&self);
    /// The global names that actors here have, or wait for.
    fn wanted(&self) -> Vec<Arc<str>>;
    fn wants(&self, name: &str) -> bool;
    /// The global names in the operator's manifest.
    fn singletons(&self) -> Vec<String>;
    /// Reports whether this node has got a global name that it wants.
    fn settle(&self, name: &str, outcome: Result<(), Failure>);
    /// The lease is over, and with it this node's hold on every name.
    fn isolate(&self, cause: &Failure);
    /// The node's durable modules, and the id of their store.
    fn durable(&self) -> (Vec<String>, Option<String>);
    /// The members have changed, and so the owners of keys.
    fn regroup(&self);
    fn log(&self, level: Level, text: std::fmt::Arguments<'_>);
}

pub struct Cluster {
    /// The origin of the addresses that this start of the node makes.
    pub id: Address,
    /// `id`, and the origins of the addresses that this node has restored.
    origins: Vec<Address>,
    settings: Settings,
    client: Client,
    pub driver: Arc<Driver>,
    view: RwLock<View>,
    /// The latest revision of the store that has been applied to the view.
    seen: watch::Sender<u64>,
    /// The latest revision, as far as is known here, that changed a member or a name.
    changed: AtomicU64,
    /// Names on which the store may not agree with the node.
    unsettled: Mutex<HashSet<Arc<str>>>,
    has_unsettled: Notify,
    /// Dropping these senders wakes the threads that wait for the view to be current.
    catching_up: Mutex<Vec<SyncSender<()>>>,
    events: Arc<Events>,
    refuses_mail: AtomicBool,
    declines_keys: AtomicBool,
    leave_now: Notify,
    has_left: watch::Sender<bool>,
}

/// The state that the cluster's tasks share: the cluster and its node.
struct ClusterTask {
    cluster: Arc<Cluster>,
    node: &'static dyn Handler,
    memory: Arc<Budget>,
}

/// Runs `work` as one of the cluster's tasks, and waits for it.
fn wait<T: Send + 'static>(runtime: &Handle, work: impl Future<Output = T> + Send + 'static) -> T {
    let (done, outcome) = sync_channel(1);
    runtime.spawn(async move { done.send(work.await) });
    outcome.recv().expect("the runtime lasts as long as the process")
}

impl Cluster {
    /// Starts the thread and takes an id. It fails if another node still answers for one of the `restored` origins.
    pub fn connect(settings: Settings, restored: Vec<Address>) -> Result<Arc<Self>> {
        let (driver, refusal) = (Driver::start()?, settings.refusal());
        let runtime = driver.handle().clone();
        let reported = Arc::<Events>::default();
        let events = reported.clone();
        let connect = async move {
            let client = settings.connect(events.clone()).await?;
            let store = Store::open(&client, &settings).await?;
            for &origin in &restored {
                membership::outlast(&store, origin).await?;
            }
            let id = store.take_id(&restored).await?;
            anyhow::Ok(Arc::new(Self {
                id,
                origins: restored.into_iter().chain([id]).collect(),
                settings,
                client,
                driver,
                view: RwLock::default(),
                seen: watch::Sender::new(0),
                changed: AtomicU64::new(0),
                unsettled: Mutex::default(),
                has_unsettled: Notify::new(),
                catching_up: Mutex::default(),
                events,
                refuses_mail: AtomicBool::new(false),
                declines_keys: AtomicBool::new(false),
                leave_now: Notify::new(),
                has_left: watch::Sender::new(false),
            }))
        };
        wait(&runtime, connect).map_err(|error| reported.explain(error)).context(refusal)
    }

    /// Returns once the node is a member, and each name that it wants is claimed or refused. Mail that waits for room
    /// here is charged to `memory`.
    pub fn join(self: &Arc<Self>, node: &'static dyn Handler, memory: Arc<Budget>) -> Result<()> {
        let task = Arc::new(ClusterTask { cluster: self.clone(), node, memory });
        wait(self.driver.handle(), task.join())
            .map_err(|error| self.events.explain(error))
            .context(self.settings.refusal())
    }

    /// Asks the other nodes to refuse mail for this one, and blocks until all the mail that they have already accepted
    /// has arrived.
    pub fn refuse_new_mail(&self) {
        /// A node that is frozen, or of an older release, never answers.
        const PATIENCE: Duration = Duration::from_secs(2);
        self.refuses_mail.store(true, Relaxed);
        self.events.renew_now.notify_one();
        let began = Instant::now();
        while !self.view().peers().all(|peer| peer.has_flushed()) && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Has the other nodes serve this one's keys, as far as they have its durable modules.
    pub fn decline_keys(&self, declines: bool) {
        if self.declines_keys.swap(declines, Relaxed) != declines {
            self.catch_up();
        }
    }

    /// Sends what is queued, and tells the others at once that this node is gone.
    pub fn leave(&self) {
        let (mut has_left, patience) = (self.has_left.subscribe(), self.settings.lease());
        self.leave_now.notify_one();
        _ = wait(self.driver.handle(), async move {
            tokio::time::timeout(patience, has_left.wait_for(|&has_left| has_left)).await.is_ok()
        });
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    pub fn view(&self) -> RwLockReadGuard<'_, View> {
        self.view.read()
    }

    /// Returns all other members. Fails if this node is cut off.
    pub fn peers(&self) -> Result<Vec<Arc<Peer>>, Failure> {
        let view = self.view();
        view.check_standing().map(|()| view.peers().cloned().collect())
    }

    /// Whether this node is responsible for `address`.
    pub fn answers_for(&self, address: Address) -> bool {
        address.origin_of() == Address::NOBODY || self.origins.contains(&address.origin_of())
    }

    /// Blocks until the view has all that was in the store at this call, or for a second if NATS is slow.
    pub fn catch_up(&self) {
        if self.view().check_standing().is_ok() {
            let (waiter, done) = sync_channel(0);
            self.catching_up.lock().push(waiter);
            self.events.renew_now.notify_one();
            _ = done.recv_timeout(Duration::from_secs(1));
        }
    }

    /// Call this when the node starts or stops wanting a global name.
    pub fn review(&self, name: &str, is_wanted: impl FnOnce() -> bool) {
        let mut unsettled = self.unsettled.lock();
        // A name that was dropped before it was written must use no memory, since a guest can make any number.
        if is_wanted() || self.view().written.contains_key(name) {
            unsettled.insert(name.into());
            self.has_unsettled.notify_one();
        } else {
            unsettled.remove(name);
        }
    }
}
