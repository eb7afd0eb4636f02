//! The members of the cluster.

use crate::actor::address::{Address, Target};
use crate::node::context::Context;
use crate::sandbox::host::Cluster;

impl Cluster for Context {
    fn next_node(&self, after: Address) -> Address {
        self.node.next_node(after).unwrap_or_default()
    }

    fn node_of(&self, address: Address) -> Address {
        match self.node.route(Target::Address(address)) {
            Ok(Some(peer)) => peer.id(),
            Ok(None) => self.node.directory.origin(),
            Err(_) => Address::NOBODY,
        }
    }
}
