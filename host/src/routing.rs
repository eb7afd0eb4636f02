//! The one answer to "where is this target?". Nothing else in the node decides between here and another node.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::actor::address::{Address, Target};
use crate::actor::failure::{Failure, Status};
use crate::actor::key::Key;
use crate::actor::name::is_global;
use crate::cluster::{Cluster, Peer};

#[derive(Debug, PartialEq)]
pub enum Location<P = Arc<Peer>> {
    /// This node answers for the address. The actor may have ended. For a durable actor that has yet to be activated, the
    /// address is `NOBODY`.
    Here(Address),
    Remote(P),
}

/// What routing must know of the cluster.
pub trait Membership {
    type Peer;

    /// Whether this node answers for an address.
    fn is_local(&self, address: Address) -> bool;
    /// Fails if this node is cut off from the cluster.
    fn check_standing(&self) -> Result<(), Failure>;
    /// The other node that answers for an address.
    fn home(&self, address: Address) -> Option<Self::Peer>;
    /// Whether this node has a global name now.
    fn holds(&self, name: &str) -> bool;
    /// The other node that has a global name.
    fn holder(&self, name: &str) -> Option<Self::Peer>;
    /// Whether any member has this durable module.
    fn has_durable(&self, module: &str) -> bool;
    /// The member that serves a key.
    fn owner(&self, key: &Key) -> Option<Location<Self::Peer>>;
}

pub struct Router<M = Arc<Cluster>> {
    /// `None` on a node that runs alone, where every address is local and a global name is a name like any other.
    cluster: Option<M>,
    /// The names of this node's durable modules.
    durable: RwLock<BTreeSet<String>>,
}

impl<M: Membership> Router<M> {
    pub fn new(cluster: Option<M>) -> Self {
        Self { cluster, durable: RwLock::default() }
    }

    pub fn set_durable(&self, modules: BTreeSet<String>) {
        *self.durable.write() = modules;
    }

    /// Reads a name as `MODULE/KEY`, if it starts with a durable module.
    pub fn key(&self, name: &str) -> Result<Option<Key>, Failure> {
        let is_durable = |module| {
            self.durable.read().contains(module)
                || self.cluster.as_ref().is_some_and(|cluster| cluster.has_durable(module))
        };
        name.split_once('/')
            .filter(|&(module, _)| is_durable(module))
            .map(|(module, key)| Key::new(module, key))
            .transpose()
    }

    /// Finds the node that should serve a key. That only routes: the store decides who can write.
    pub fn locate_key(&self, key: &Key) -> Result<Location<M::Peer>, Failure> {
        let Some(cluster) = &self.cluster else { return Ok(Location::Here(Address::NOBODY)) };
        cluster.check_standing()?;
        cluster.owner(key).ok_or_else(|| Status::UNAVAILABLE.because(format!("no node serves {key} just now")))
    }

    pub fn owns(&self, key: &Key) -> bool {
        matches!(self.locate_key(key), Ok(Location::Here(_)))
    }

    pub fn cluster(&self) -> Option<&M> {
        self.cluster.as_ref()
    }

    /// The cluster, if it has a say in who owns this name.
    #[inline]
    pub fn arbiter(&self, name: &str) -> Option<&M> {
        self.cluster.as_ref().filter(|_| is_global(name))
    }

    /// Finds a target. `lookup` gives the actor of this node that has a name, or has asked the cluster for it.
    pub fn locate(
        &self,
        target: Target<'_>,
        lookup: impl FnOnce(&str) -> Option<Address>,
    ) -> Result<Location<M::Peer>, Failure> {
        let name = match target {
            Target::Address(address) => return self.locate_address(address),
            Target::Name(name) => name,
        };
        if let Some(cluster) = self.arbiter(name).filter(|cluster| !cluster.holds(name)) {
            cluster.check_standing()?;
            return cluster.holder(name).map(Location::Remote).ok_or_else(|| Failure::no_such_actor(target));
        }
        match lookup(name) {
            Some(address) => Ok(Location::Here(address)),
            None if self.durable.read().contains(name) => Err(Status::NO_SUCH_ACTOR
                .because(format!("no such actor: {target} is a durable module, so name a key, as in {target}/KEY"))),
            None => self.locate_key(&self.key(name)?.ok_or_else(|| Failure::no_such_actor(target))?),
        }
    }

    pub fn locate_address(&self, address: Address) -> Result<Location<M::Peer>, Failure> {
        let Some(cluster) = self.cluster.as_ref().filter(|cluster| !cluster.is_local(address)) else {
            return Ok(Location::Here(address));
        };
        cluster.home(address).map(Location::Remote).ok_or_else(|| {
            let unknown = || Status::NODE_DOWN.because(format!("node down: no member of the cluster has {address}"));
            cluster.check_standing().err().unwrap_or_else(unknown)
        })
    }

    /// The address at which to try this node's mailboxes before asking [`locate`](Self::locate), so that a cluster costs
    /// local mail nothing. It may be another node's address, which no mailbox here has.
    #[inline]
    pub fn first_guess(&self, target: Target<'_>, lookup: impl FnOnce(&str) -> Option<Address>) -> Option<Address> {
        match target {
            Target::Address(address) => Some(address),
            Target::Name(name) => lookup(name).filter(|_| self.arbiter(name).is_none_or(|cluster| cluster.holds(name))),
        }
    }

    /// Whether this node answers for an address. If not, its node may or may not be within reach.
    pub fn is_local(&self, address: Address) -> bool {
        self.cluster.as_ref().is_none_or(|cluster| cluster.is_local(address))
    }

    /// The other node that an address is on, if that is within reach.
    pub fn peer(&self, address: Address) -> Option<M::Peer> {
        self.cluster.as_ref().filter(|cluster| !cluster.is_local(address))?.home(address)
    }
}

impl Membership for Arc<Cluster> {
    type Peer = Arc<Peer>;

    fn is_local(&self, address: Address) -> bool {
        self.answers_for(address)
    }

    fn check_standing(&self) -> Result<(), Failure> {
        self.view().check_standing()
    }

    fn home(&self, address: Address) -> Option<Arc<Peer>> {
        self.view().home(address).cloned()
    }

    fn holds(&self, name: &str) -> bool {
        self.view().holds(name)
    }

    fn holder(&self, name: &str) -> Option<Arc<Peer>> {
        self.view().holder(name).cloned()
    }

    fn has_durable(&self, module: &str) -> bool {
        self.view().servers(module).next().is_some()
    }

    fn owner(&self, key: &Key) -> Option<Location> {
        let view = self.view();
        let node = view.owner(key)?;
        if node == self.id {
            Some(Location::Here(Address::NOBODY))
        } else {
            view.home(node).cloned().map(Location::Remote)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: Address = Address(1);
    const THERE: Address = Address(2);
    const NOWHERE: Address = Address(3);

    /// This node holds `@mine`, and the node `other` holds `@theirs`.
    struct TwoNodes {
        is_cut_off: bool,
    }

    impl Membership for TwoNodes {
        type Peer = &'static str;

        fn is_local(&self, address: Address) -> bool {
            address == HERE
        }

        fn check_standing(&self) -> Result<(), Failure> {
            if self.is_cut_off { Err(Status::NODE_DOWN.because("cut off")) } else { Ok(()) }
        }

        fn home(&self, address: Address) -> Option<&'static str> {
            (address == THERE && !self.is_cut_off).then_some("other")
        }

        fn holds(&self, name: &str) -> bool {
            name == "@mine" && !self.is_cut_off
        }

        fn holder(&self, name: &str) -> Option<&'static str> {
            (name == "@theirs" && !self.is_cut_off).then_some("other")
        }

        fn has_durable(&self, module: &str) -> bool {
            module == "account"
        }

        fn owner(&self, key: &Key) -> Option<Location<&'static str>> {
            Some(if key.text() == "mine" { Location::Here(Address::NOBODY) } else { Location::Remote("other") })
        }
    }

    /// An actor here has asked for every name but `free`.
    fn lookup(name: &str) -> Option<Address> {
        (name != "free").then_some(HERE)
    }

    fn locate(cluster: Option<TwoNodes>, target: Target<'_>) -> Result<Location<&'static str>, Status> {
        Router::new(cluster).locate(target, lookup).map_err(|failure| failure.status())
    }

    #[test]
    fn on_a_node_that_runs_alone_everything_is_here() {
        assert_eq!(locate(None, Target::Address(THERE)), Ok(Location::Here(THERE)));
        assert_eq!(locate(None, Target::Name("@theirs")), Ok(Location::Here(HERE)));
        assert_eq!(locate(None, Target::Name("free")), Err(Status::NO_SUCH_ACTOR));
    }

    #[test]
    fn an_address_leads_to_its_node_and_a_global_name_to_its_holder() {
        let locate = |target| locate(Some(TwoNodes { is_cut_off: false }), target);
        assert_eq!(locate(Target::Address(HERE)), Ok(Location::Here(HERE)));
        assert_eq!(locate(Target::Address(THERE)), Ok(Location::Remote("other")));
        assert_eq!(locate(Target::Address(NOWHERE)), Err(Status::NODE_DOWN));
        assert_eq!(locate(Target::Name("@mine")), Ok(Location::Here(HERE)));
        assert_eq!(locate(Target::Name("@theirs")), Ok(Location::Remote("other")));
        assert_eq!(locate(Target::Name("@only wished for")), Err(Status::NO_SUCH_ACTOR));
    }

    #[test]
    fn a_node_that_is_cut_off_keeps_its_plain_names_and_loses_its_global_ones() {
        let locate = |target| locate(Some(TwoNodes { is_cut_off: true }), target);
        assert_eq!(locate(Target::Name("plain")), Ok(Location::Here(HERE)));
        assert_eq!(locate(Target::Name("@mine")), Err(Status::NODE_DOWN));
        assert_eq!(locate(Target::Address(THERE)), Err(Status::NODE_DOWN));
    }

    #[test]
    fn a_key_without_an_actor_leads_to_its_owner() {
        let locate = |is_cut_off, name| {
            let located = Router::new(Some(TwoNodes { is_cut_off })).locate(Target::Name(name), |_| None);
            located.map_err(|failure| failure.status())
        };
        let too_long = format!("account/{}", "k".repeat(257));
        assert_eq!(locate(false, "account/mine"), Ok(Location::Here(Address::NOBODY)));
        assert_eq!(locate(false, "account/a/b"), Ok(Location::Remote("other")));
        assert_eq!(locate(false, "other/mine"), Err(Status::NO_SUCH_ACTOR));
        assert_eq!(locate(false, &too_long), Err(Status::INVALID));
        assert_eq!(locate(true, "account/mine"), Err(Status::NODE_DOWN));
    }

    #[test]
    fn the_first_guess_never_finds_a_global_name_that_this_node_does_not_hold() {
        let guess =
            |is_cut_off, name| Router::new(Some(TwoNodes { is_cut_off })).first_guess(Target::Name(name), lookup);
        assert_eq!([guess(false, "@mine"), guess(false, "@theirs"), guess(true, "@mine")], [Some(HERE), None, None]);
    }
}
