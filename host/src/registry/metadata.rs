//! Who an actor is, and who cares when it ends. Outside the registry this can be read, and not changed.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::actor::address::Address;
use crate::actor::envelope::Ticket;
use crate::actor::failure::Failure;
use crate::actor::scope;
use crate::application::Role;
use crate::log::Label;
use crate::supervision::{Child, Subtree};
use crate::timer::Key;

pub struct Metadata {
    pub address: Address,
    pub role: Arc<Role>,
    /// The actor's position in the order of spawns.
    pub serial: u64,
    pub parent: Address,
    /// The innermost subtree that the actor is in. A supervised actor gets one of its own when that is first needed.
    pub subtree: Option<Arc<Subtree>>,
    /// Most of a million actors have none.
    pub links: Option<Box<Links>>,
}

#[derive(Default)]
pub struct Links {
    pub names: Vec<Arc<str>>,
    /// The children that end with this actor.
    pub children: FxHashSet<Address>,
    pub watchers: FxHashSet<Ticket>,
    pub supervised_as: Option<Child>,
    /// The timers that are set on the actor's behalf, by [`Deadline`].
    pub deadlines: [Option<Key>; 2],
    /// Why the actor was not allowed to start.
    pub refusal: Option<Failure>,
    /// Whether the actor ends with a parent on another node.
    pub has_remote_parent: bool,
}

#[derive(Clone, Copy)]
pub enum Deadline {
    /// The actor is cut off if it has not stopped by then.
    Stop,
    /// The actor's supervisor looks at it again.
    Restart,
}

impl Metadata {
    pub fn names(&self) -> &[Arc<str>] {
        self.links.as_ref().map_or(&[], |links| &links.names)
    }

    /// The actor's first name, as its tenant knows it.
    pub fn name(&self) -> Option<&str> {
        self.names().first().map(|name| scope::local(name))
    }

    pub fn is_durable(&self) -> bool {
        self.role.module.is_durable
    }

    /// Whether the manifest, an operator or a key has started the actor, and not another actor.
    pub fn is_founder(&self) -> bool {
        self.parent == self.parent.origin_of()
    }

    pub fn supervised_as(&self) -> Option<Child> {
        self.links.as_ref()?.supervised_as.clone()
    }

    /// How errors call the actor.
    pub fn label(&self) -> String {
        self.name().map_or_else(|| format!("{}{}", self.role.module.name, self.address), String::from)
    }

    /// `role` has the code that runs, which in an upgrade's trial is not yet the actor's.
    pub fn log_label(&self, role: &Role) -> Label {
        Label::new(self.name(), self.address, &role.module.name, role.code().hash(), role.tenant().log())
    }

    pub(super) fn links_mut(&mut self) -> &mut Links {
        self.links.get_or_insert_default()
    }

    /// Makes a supervised actor the head of a subtree, unless it is one already.
    pub(super) fn head_subtree(&mut self) {
        let is_head = self.subtree.as_ref().is_some_and(|subtree| subtree.head == self.address);
        if !is_head && let Some(child) = self.supervised_as() {
            self.subtree = Some(Subtree::new(child, self.address, self.subtree.take()));
        }
    }
}
