//! The actors of this node: their slots, links, names and topics. It knows nothing of the cluster.
//!
//! `T` is the run token, which lies in an idle actor's mailbox. Each lock here is taken last: no other is taken under it.

mod directory;
mod metadata;
mod meters;
mod names;
mod topics;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use self::directory::Directory;
pub use self::metadata::{Deadline, Links, Metadata};
pub use self::meters::{Meter, Meters, State};
use self::names::Names;
use self::topics::Topics;
use crate::actor::address::Address;
use crate::actor::envelope::Ticket;
use crate::actor::failure::{Failure, Outcome};
use crate::actor::mailbox::Mailbox;
use crate::application::{Budgets, Role, Tenant};
use crate::supervision::Child;
use crate::timer::Key;

/// The part of an actor that other threads can reach. A slot is used again after its actor has ended.
#[repr(C, align(64))]
pub struct Slot<T> {
    pub mailbox: Mailbox<T>,
    pub meters: Meters,
    metadata: Mutex<Option<Metadata>>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { mailbox: Mailbox::default(), meters: Meters::default(), metadata: Mutex::default() }
    }
}

impl<T> Slot<T> {
    /// Reads the metadata of whichever actor has the slot now.
    pub fn read<R>(&self, read: impl FnOnce(&Metadata) -> R) -> Option<R> {
        self.metadata.lock().as_ref().map(read)
    }

    fn occupy(&self, metadata: Metadata) {
        self.meters.reset();
        self.mailbox.open(metadata.address, metadata.role.mailbox_bounds(), &metadata.role.family.mail);
        *self.metadata.lock() = Some(metadata);
    }
}

pub struct Registry<T> {
    directory: Directory<Slot<T>>,
    pub names: Names,
    pub topics: Topics,
    spawned: AtomicU64,
}

impl<T> Registry<T> {
    pub fn new(origin: Address) -> Self {
        let (names, topics) = Default::default();
        Self { directory: Directory::new(origin), names, topics, spawned: AtomicU64::new(0) }
    }

    /// The address that stands for the node itself. No actor ever has it.
    #[inline]
    pub fn origin(&self) -> Address {
        self.directory.origin()
    }

    /// The slot that an address points into. Its mailbox says whether that is still, or ever was, the address's actor.
    #[inline]
    pub fn get(&self, address: Address) -> Option<&Slot<T>> {
        self.directory.get(address)
    }

    /// The slot of an actor that has lived on this node.
    #[inline]
    pub fn slot(&self, address: Address) -> &Slot<T> {
        self.get(address).expect("a slot is never unmade")
    }

    /// Every slot that has been made, vacant ones too.
    pub fn slots(&self) -> impl Iterator<Item = &Slot<T>> {
        self.directory.slots()
    }

    /// The addresses of all living actors.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.slots().filter_map(|slot| slot.read(|actor| actor.address))
    }

    /// Reads each living actor of one tenant, or of the operator.
    pub fn actors_of<R>(&self, tenant: &Tenant, read: impl Fn(&Metadata) -> R) -> impl Iterator<Item = R> {
        let has_any = tenant.is_operator() || tenant.budgets.actors() > 0;
        let slots = self.slots().take_while(move |_| has_any);
        slots.filter_map(move |slot| slot.read(|actor| (actor.role.tenant() == tenant).then(|| read(actor)))?)
    }

    pub fn living(&self) -> usize {
        self.directory.living().0
    }

    pub fn living_durable(&self) -> usize {
        self.directory.living().1
    }

    /// How many of the living actors a checkpoint holds.
    pub fn living_ordinary(&self) -> usize {
        let (all, durable) = self.directory.living();
        all - durable
    }

    /// Whether an actor lives here, and is not durable.
    pub fn is_ordinary(&self, address: Address) -> bool {
        self.read(address, Metadata::is_durable) == Some(false)
    }

    pub fn spawned(&self) -> u64 {
        self.spawned.load(Relaxed)
    }

    /// Takes a new address and opens its mailbox, unless `max` actors live, or as many as its tenant may have. Also returns
    /// the actor's serial number, which a successor inherits and any other actor draws.
    pub fn open(&self, role: Arc<Role>, parent: Address, serial: Option<u64>, max: usize) -> Outcome<(Address, u64)> {
        let counted = budgets_of(&role);
        counted.map_or(Ok(()), |budgets| budgets.add_actor(serial.is_some()))?;
        let Some((address, slot)) = self.directory.allocate(max, role.module.is_durable) else {
            counted.inspect(|budgets| budgets.remove_actor());
            return Err(Failure::limit("node.actors", max));
        };
        let drawn = self.spawned.fetch_add(1, Relaxed);
        let serial = serial.unwrap_or(drawn);
        slot.occupy(Metadata { address, role, serial, parent, subtree: None, links: None });
        Ok((address, serial))
    }

    /// The actor has ended. Its mailbox is still open, and it counts as living until [`free`](Self::free).
    pub fn remove(&self, address: Address) -> Metadata {
        let mut metadata = self.slot(address).metadata.lock().take().expect("an actor ends once");
        metadata.head_subtree();
        metadata
    }

    pub fn free(&self, actor: &Metadata) {
        self.directory.free(actor.address, actor.is_durable());
        budgets_of(&actor.role).inspect(|budgets| budgets.remove_actor());
    }

    /// Returns `None` unless that actor lives.
    pub fn read<R>(&self, address: Address, read: impl FnOnce(&Metadata) -> R) -> Option<R> {
        self.change(address, |metadata| read(metadata))
    }

    fn change<R>(&self, address: Address, change: impl FnOnce(&mut Metadata) -> R) -> Option<R> {
        self.get(address)?.metadata.lock().as_mut().filter(|metadata| metadata.address == address).map(change)
    }

    pub fn is_alive(&self, address: Address) -> bool {
        self.read(address, |_| ()).is_some()
    }

    pub fn role(&self, address: Address) -> Option<Arc<Role>> {
        self.read(address, |actor| actor.role.clone())
    }

    pub fn supervised_as(&self, address: Address) -> Option<Child> {
        self.read(address, Metadata::supervised_as)?
    }

    /// Keeps a supervised actor from being restarted again, and returns its latest successor or itself.
    pub fn dismiss(&self, address: Address) -> Option<Address> {
        self.supervised_as(address)?.dismiss()
    }

    pub fn set_role(&self, address: Address, role: Arc<Role>) {
        // The old role may be the last to keep its code, which is then freed outside the lock.
        drop(self.change(address, |actor| std::mem::replace(&mut actor.role, role)));
    }

    pub fn set_supervised_as(&self, address: Address, child: Child) {
        self.change(address, |actor| {
            if let Some(subtree) = actor.subtree.as_ref().filter(|subtree| subtree.head == address) {
                *subtree.child.lock() = child.clone();
            }
            actor.links_mut().supervised_as = Some(child);
        });
    }

    pub fn set_has_remote_parent(&self, address: Address) {
        self.change(address, |actor| actor.links_mut().has_remote_parent = true);
    }

    pub fn set_refusal(&self, address: Address, refusal: Failure) {
        self.change(address, |actor| actor.links_mut().refusal = Some(refusal));
    }

    /// Returns the timer that must be cancelled: the one that `key` replaces, or `key` itself if the actor has ended.
    #[must_use]
    pub fn set_deadline(&self, address: Address, deadline: Deadline, key: Key) -> Option<Key> {
        self.change(address, |actor| actor.links_mut().deadlines[deadline as usize].replace(key)).unwrap_or(Some(key))
    }

    /// Lists a name as the actor's. What the name leads to is in [`names`](Self::names).
    pub fn add_name(&self, address: Address, name: Arc<str>) {
        self.change(address, |actor| actor.links_mut().names.push(name));
    }

    pub fn remove_name(&self, address: Address, name: &str) {
        self.change(address, |actor| actor.links_mut().names.retain(|own| **own != *name));
    }

    /// Returns false if that actor has ended.
    #[must_use]
    pub fn add_watcher(&self, whom: Address, watcher: Ticket) -> bool {
        self.change(whom, |actor| actor.links_mut().watchers.insert(watcher)).is_some()
    }

    /// Returns false if the notice is under way.
    pub fn remove_watcher(&self, whom: Address, watcher: Ticket) -> bool {
        let remove = |actor: &mut Metadata| {
            let watchers = &mut actor.links_mut().watchers;
            if watchers.len() < watchers.capacity() / 8 {
                watchers.shrink_to_fit();
            }
            watchers.remove(&watcher)
        };
        self.change(whom, remove) == Some(true)
    }

    /// Has a child end with its parent. The child is on another node, or has yet to run. Returns false if the parent or
    /// one of its ancestors has ended already, and so the caller must end the child.
    #[must_use]
    pub fn link(&self, parent: Address, child: Address, is_child_local: bool) -> bool {
        let joined = self.change(parent, |parent| {
            parent.links_mut().children.insert(child);
            if !is_child_local {
                return Some(None);
            }
            parent.head_subtree();
            parent.subtree.as_ref().is_none_or(|subtree| !subtree.is_too_deep()).then(|| parent.subtree.clone())
        });
        let Some(subtree) = joined.flatten() else { return false };
        if subtree.is_some() {
            self.change(child, |child| child.subtree = subtree);
        }
        true
    }

    pub fn unlink(&self, parent: Address, child: Address) {
        self.change(parent, |parent| parent.links.as_mut().map(|links| links.children.remove(&child)));
    }

    /// For a checkpoint: how many slots have been used.
    pub fn extent(&self) -> usize {
        self.directory.extent()
    }

    /// Puts an actor from a checkpoint at its old address. Follow the last with [`finish_import`](Self::finish_import).
    pub fn import(&self, metadata: Metadata) -> &Slot<T> {
        budgets_of(&metadata.role).inspect(|budgets| _ = budgets.add_actor(true));
        let slot = self.directory.restore_slot(metadata.address);
        slot.occupy(metadata);
        slot
    }

    pub fn finish_import(&self, extent: usize, spawned: u64) {
        self.directory.restore(extent, |slot| slot.read(|_| ()).is_some());
        self.spawned.store(spawned, Relaxed);
    }
}

/// The budgets that count an actor with this role. The operator's actors are only in the node's total.
fn budgets_of(role: &Role) -> Option<&'static Budgets> {
    Some(role.tenant()).filter(|tenant| !tenant.is_operator()).map(|tenant| &tenant.budgets)
}
