//! Which of this node's actors a sender can reach. Every way to an actor asks here, on the node that has the actor.
//!
//! A tenant reaches its own actors, and the services that the operator has exported to it. To a tenant, any other address
//! or name is nobody's. An address is never reused, so the answer holds for as long as the actor lives.

use super::Sender;
use crate::actor::address::{Address, Target};
use crate::actor::failure::{Failure, Outcome};
use crate::actor::scope;
use crate::registry::{Metadata, Registry};

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Only the sender's grants limit it.
    Full,
    /// The sender can send to the actor, call it, look it up and watch it.
    Service,
}

impl Sender<'_> {
    #[inline]
    pub fn reach<T>(self, registry: &Registry<T>, to: Target<'_>) -> Outcome<Reach> {
        if self.tenant.is_operator() {
            return Ok(Reach::Full);
        }
        let reach = match to {
            Target::Name(name) if scope::tenant(name) == &*self.tenant.name => Some(Reach::Full),
            Target::Name(name) => self.has_service(name).then_some(Reach::Service),
            Target::Address(address) => self.reach_address(registry, address),
        };
        reach.ok_or_else(|| Failure::no_such_actor(to))
    }

    #[inline(never)]
    pub(super) fn reach_address<T>(self, registry: &Registry<T>, address: Address) -> Option<Reach> {
        let foreign_names = |actor: &Metadata| (actor.role.tenant() != self.tenant).then(|| actor.names().to_vec());
        match registry.read(address, foreign_names)? {
            None => Some(Reach::Full),
            Some(names) => names.iter().any(|name| self.has_service(name)).then_some(Reach::Service),
        }
    }

    /// The CLI and HTTP requests act for many tenants under one address, so a service could not tell them apart.
    fn has_service(self, name: &str) -> bool {
        self.address != self.address.origin_of() && self.tenant.has_service(name)
    }
}
