//! An actor's names. Other threads need the list too, so it is in the registry. What is here is the actor's bill for them.

use std::sync::Arc;

use super::{Owner, Resource, Token};
use crate::actor::address::{Address, Target};
use crate::actor::envelope::{CallId, Envelope};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::delivery::ClaimImage;
use crate::stored::stored;

/// What a name costs: the longest name, and its entries in tables.
pub const NAME_BYTES: usize = 384;

#[derive(Default)]
pub struct Names {
    /// How many names the actor's charge covers. It has no more than that, and fewer if the cluster has taken one away.
    paid: usize,
}

impl Names {
    /// For a new actor, whose charge covers this many names.
    pub fn paid_for(paid: usize) -> Self {
        Self { paid }
    }

    /// Takes a name. The call ends once the actor has it, or cannot have it.
    pub fn register<T: Token>(&mut self, owner: &mut Owner<T>, name: &str, call: CallId) -> Outcome {
        let name = &owner.role.tenant().new_name(name)?;
        let reply = Envelope::done(owner.address, call);
        if owner.delivery().resolve_here(Target::Name(name)) == Some(owner.address) {
            owner.post(reply);
            return Ok(());
        }
        self.settle_bill(owner, 1)?;
        let taken = owner.services.naming.register(owner.delivery(), name, owner.address, reply, &owner.role.family);
        taken.inspect_err(|_| _ = self.settle_bill(owner, 0))
    }

    pub fn unregister<T: Token>(&mut self, owner: &mut Owner<T>, name: &str) -> Outcome {
        let is_singleton = owner.role.tenant().application().is_singleton(name);
        let name = &owner.role.tenant().qualify(name);
        if owner.delivery().registry().names.lookup(name) != Some(owner.address) {
            return Err(Status::INVALID.because("this actor does not have that name"));
        } else if is_singleton {
            return Err(Status::INVALID.because("a singleton keeps its name until it ends, or a second would start"));
        }
        owner.services.naming.unregister(owner.delivery(), name, owner.address);
        self.settle_bill(owner, 0)
    }

    /// Has the charge cover the names that the actor has, and `more`.
    fn settle_bill<T: Token>(&mut self, owner: &mut Owner<T>, more: usize) -> Outcome {
        let count =
            owner.delivery().registry().read(owner.address, |actor| actor.names().len()).unwrap_or_default() + more;
        if more > 0 && count > owner.role.limits.names.0 {
            return Err(Failure::limit("names", owner.role.limits.names));
        }
        owner.charge.grow(count.saturating_sub(self.paid) * NAME_BYTES)?;
        owner.charge.shrink(self.paid.saturating_sub(count) * NAME_BYTES);
        self.paid = count;
        Ok(())
    }

    fn list<T: Token>(&self, owner: &Owner<T>) -> Vec<Arc<str>> {
        let read = || owner.delivery().registry().read(owner.address, |actor| actor.names().to_vec());
        (self.paid > 0).then(read).flatten().unwrap_or_default()
    }
}

stored! {
    pub struct NameImage {
        pub name: String,
        /// Whether the name leads to the actor's successor by now.
        pub has_passed_on: bool,
        pub claim: ClaimImage,
    }
}

impl Resource for Names {
    type Image = Vec<NameImage>;

    fn cancel<T: Token>(&mut self, owner: &mut Owner<T>) {
        self.list(owner).iter().for_each(|name| owner.services.naming.forget_tell(name, owner.address));
    }

    fn release<T: Token>(&mut self, owner: &mut Owner<T>) {
        self.list(owner).iter().for_each(|name| owner.services.naming.release(owner.delivery(), name, owner.address));
    }

    fn export<T: Token>(&self, owner: &Owner<T>) -> Self::Image {
        let image = |name: &Arc<str>| NameImage {
            name: name.to_string(),
            has_passed_on: owner.delivery().registry().names.lookup(name) != Some(owner.address),
            claim: owner.services.naming.export(name, owner.address),
        };
        self.list(owner).iter().map(image).collect()
    }

    fn import<T: Token>(owner: &mut Owner<T>, image: Self::Image) -> Outcome<Self> {
        let (paid, registry) = (image.len(), owner.delivery().registry());
        owner.charge.grow_regardless(paid * NAME_BYTES);
        for NameImage { name, has_passed_on, claim } in image {
            let name = Arc::from(name);
            registry.add_name(owner.address, Arc::clone(&name));
            if !has_passed_on {
                let pay = || owner.role.tenant().charge_name(&name, true);
                registry.names.register(&name, owner.address, Address::NOBODY, pay)?;
                owner.services.naming.import(owner.delivery(), &name, owner.address, claim, &owner.role.family.mail);
            }
        }
        Ok(Self { paid })
    }
}
