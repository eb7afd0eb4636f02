//! The nodes of the cluster. A node is identified by an address that takes no mail. A node that runs alone is a cluster
//! of one. [`Spawn::on`](crate::Spawn::on) starts an actor on a given node.

use crate::Address;
use crate::abi::raw;

fn some(address: u64) -> Option<Address> {
    (address != 0).then_some(Address(address))
}

/// The members that can be reached now, this node among them, in the order of their addresses.
pub fn nodes() -> Vec<Address> {
    std::iter::successors(some(raw::next_node(0)), |node| some(raw::next_node(node.0))).collect()
}

/// The node that an actor is on, or `None` if that node cannot be reached.
pub fn node_of(actor: Address) -> Option<Address> {
    some(raw::node_of(actor.0))
}
