//! Gives names to actors, and takes them away.
//!
//! A plain name is given at once. A global name is at first only this node's wish: it is in the registry's table, and leads
//! to its owner once the cluster has agreed. Until then, whatever waits for the name waits here.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Delivery;
use crate::actor::address::{Address, Target};
use crate::actor::budget::{Budget, Charge};
use crate::actor::envelope::{CallId, Envelope, Kind, Ticket};
use crate::actor::failure::{Failure, Outcome, Reason, Status};
use crate::actor::mailbox::EnvelopeImage;
use crate::actor::scope;
use crate::application::Family;
use crate::log::{Label, Level, Speaker};
use crate::routing::Membership;
use crate::stored::stored;

/// What an actor has asked for in case its node cannot keep one of its global names.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum OnLoss {
    /// With the call that then fails.
    Tell(CallId),
    End,
}

/// What hangs on one name of one actor.
#[derive(Default)]
struct Claim {
    /// What the actor gets once it has the name: the reply to `register`, or its `init`.
    awaited: Option<(Envelope, Charge)>,
    on_loss: Option<OnLoss>,
}

stored! {
    pub struct ClaimImage {
        pub awaited: Option<EnvelopeImage>,
        pub on_loss: Option<OnLoss>,
    }
}

/// Most names have no claim.
#[derive(Default)]
pub struct Naming(Mutex<HashMap<(Address, Arc<str>), Claim>>);

impl Naming {
    /// Gives a free name to `owner`, and then posts `envelope` to it. For a global name, that envelope or a failure comes
    /// later, and `family` pays for it meanwhile.
    pub fn register<T>(
        &self,
        delivery: &Delivery<T>,
        name: &Arc<str>,
        owner: Address,
        envelope: Envelope,
        family: &Family,
    ) -> Outcome {
        if !matches!(delivery.router.key(name), Ok(None)) {
            let name = Target::Name(name);
            return Err(Status::NAME_TAKEN.because(format!("the name {name} belongs to a durable module")));
        }
        let registry = delivery.registry();
        let pay = || family.tenant.charge_name(name, false);
        let take = || {
            registry.names.register(name, owner, Address::NOBODY, pay).map(|()| registry.add_name(owner, name.clone()))
        };
        let Some(cluster) = delivery.router.arbiter(name) else {
            take()?;
            let woken =
                delivery.local.post(owner, || envelope).map_err(|refusal| refusal.explain(Target::Address(owner)))?;
            delivery.local.wake(woken);
            return Ok(());
        };
        {
            let mut claims = self.0.lock();
            let charge = Charge::new(&family.mail, envelope.load().weight)?;
            take()?;
            claims.entry((owner, name.clone())).or_default().awaited = Some((envelope, charge));
        }
        // A lease that ends from here on finds the name.
        match cluster.check_standing() {
            Ok(()) => review(delivery, name),
            Err(cause) => self.deny(delivery, name, &cause, false),
        }
        Ok(())
    }

    /// Gives a successor its name, if that is free or belongs to `predecessor`.
    pub fn pass_on<T>(delivery: &Delivery<T>, name: &Arc<str>, successor: Address, predecessor: Address) -> Outcome {
        let role = delivery.registry().role(successor);
        let pay = || role.map_or(Ok(None), |role| role.tenant().charge_name(name, false));
        delivery.registry().names.register(name, successor, predecessor, pay).map(|()| review(delivery, name))
    }

    /// An actor gives up a name that it has or has asked for.
    pub fn unregister<T>(&self, delivery: &Delivery<T>, name: &str, owner: Address) {
        let Claim { awaited, on_loss } = self.take_away(delivery, name, owner);
        if let Some(OnLoss::Tell(call)) = on_loss {
            delivery.succeed(Ticket { caller: owner, call }, owner);
        }
        if let Some((reply, _)) = awaited {
            delivery.fail(reply.ticket(), owner, &Status::INVALID.because("the name was given up"));
        }
    }

    /// Frees the name of an actor that has ended, unless it has passed to a successor.
    pub fn release<T>(&self, delivery: &Delivery<T>, name: &Arc<str>, owner: Address) {
        self.0.lock().remove(&(owner, name.clone()));
        delivery.registry().names.unregister(name, owner);
        review(delivery, name);
    }

    /// Replaces what `owner` has asked for before. If the name is lost already, this acts at once.
    pub fn set_on_loss<T>(&self, delivery: &Delivery<T>, name: &str, owner: Address, action: OnLoss) -> Outcome {
        let earlier = {
            let mut claims = self.0.lock();
            if delivery.registry().names.lookup(name) != Some(owner) {
                return Err(Status::INVALID.because("this actor does not have that name"));
            }
            claims.entry((owner, name.into())).or_default().on_loss.replace(action)
        };
        if let Some(OnLoss::Tell(call)) = earlier {
            delivery.succeed(Ticket { caller: owner, call }, owner);
        }
        // A lease that ends from here on finds the action.
        if let Some(Err(cause)) = delivery.router.arbiter(name).map(Membership::check_standing) {
            self.deny(delivery, name, &cause, false);
        }
        Ok(())
    }

    /// The code that waited to be told of this name's loss is gone.
    pub fn forget_tell(&self, name: &Arc<str>, owner: Address) {
        if let Some(claim) = self.0.lock().get_mut(&(owner, name.clone())) {
            claim.on_loss.take_if(|action| *action != OnLoss::End);
        }
    }

    /// Whether a name must go as soon as the node is cut off. Any other stays wanted, in case the node gets it back.
    pub fn is_urgent<T>(&self, delivery: &Delivery<T>, name: &Arc<str>) -> bool {
        let Some(owner) = delivery.registry().names.lookup(name) else { return false };
        self.0
            .lock()
            .get(&(owner, name.clone()))
            .is_some_and(|claim| claim.awaited.is_some() || claim.on_loss.is_some())
    }

    /// The cluster has given this node a name.
    pub fn confirm<T>(&self, delivery: &Delivery<T>, name: &str) {
        let Some(owner) = delivery.registry().names.lookup(name) else { return };
        // The envelope moves under the lock, so a checkpoint finds it here or in the mailbox.
        let posted = {
            let mut claims = self.0.lock();
            let awaited = claims.get_mut(&(owner, name.into())).and_then(|claim| claim.awaited.take());
            awaited.map(|(envelope, _charge)| delivery.local.post(owner, || envelope))
        };
        match posted {
            Some(Ok(woken)) => delivery.local.wake(woken),
            Some(Err(refusal)) => refuse_start(delivery, owner, refusal.explain(Target::Address(owner))),
            None => {}
        }
    }

    /// This node cannot have a name, or cannot keep it. Its owner loses it, and whatever waits for it fails.
    pub fn deny<T>(&self, delivery: &Delivery<T>, name: &str, cause: &Failure, is_singleton: bool) {
        let Some(owner) = delivery.registry().names.lookup(name) else { return };
        let Claim { awaited, on_loss } = self.take_away(delivery, name, owner);
        if let Some(OnLoss::Tell(call)) = on_loss {
            // Another node may soon have the name, so the actor must not work through its mail first.
            let mailbox = &delivery.registry().slot(owner).mailbox;
            _ = mailbox
                .post_urgent(owner, Envelope::failure(owner, call, cause))
                .map(|woken| delivery.local.wake(woken));
        }
        let (log, level) =
            (&delivery.local.log, if cause.status() == Status::STOPPING { Level::Info } else { Level::Warn });
        let role = delivery.registry().role(owner);
        let channel = role.as_ref().and_then(|role| role.tenant().log());
        match awaited {
            Some((Envelope { kind: Kind::Init, .. }, _)) => refuse_start(delivery, owner, cause.clone()),
            Some((reply, _)) => delivery.fail(reply.ticket(), owner, cause),
            None if is_singleton || on_loss == Some(OnLoss::End) => {
                let what = if is_singleton { "this singleton ends here" } else { "it ends with its name" };
                let (module, hash) = role.as_ref().map_or(("", ""), |role| (&*role.module.name, role.code().hash()));
                let speaker = Speaker::About(Label::new(Some(scope::local(name)), owner, module, hash, channel));
                log.line(level, speaker, format_args!("{what}: {cause}"));
                let latest = delivery.registry().dismiss(owner);
                [owner]
                    .into_iter()
                    .chain(latest)
                    .for_each(|address| delivery.local.kill(address, Reason::Stopped.because("")));
            }
            None => {
                let speaker = channel.map_or(Speaker::Cluster, Speaker::Tenant);
                log.line(level, speaker, format_args!("{owner} has lost its name: {cause}"));
            }
        }
    }

    fn take_away<T>(&self, delivery: &Delivery<T>, name: &str, owner: Address) -> Claim {
        let claim = {
            let mut claims = self.0.lock();
            delivery.registry().names.unregister(name, owner);
            delivery.registry().remove_name(owner, name);
            claims.remove(&(owner, name.into()))
        };
        review(delivery, name);
        claim.unwrap_or_default()
    }

    pub fn export(&self, name: &Arc<str>, owner: Address) -> ClaimImage {
        let image = |Claim { awaited, on_loss }: &Claim| ClaimImage {
            awaited: awaited.as_ref().map(|(envelope, _)| envelope.into()),
            on_loss: *on_loss,
        };
        self.0.lock().get(&(owner, name.clone())).map(image).unwrap_or_default()
    }

    /// A restored node settles its global names before any actor runs, and that confirms or denies these claims.
    pub fn import<T>(
        &self,
        delivery: &Delivery<T>,
        name: &Arc<str>,
        owner: Address,
        image: ClaimImage,
        budget: &Arc<Budget>,
    ) {
        if image == ClaimImage::default() {
            return;
        }
        let awaited = image.awaited.and_then(EnvelopeImage::into_envelope);
        let awaited = awaited.map(|envelope| (Charge::regardless(budget, envelope.load().weight), envelope));
        let claim = Claim { awaited: awaited.map(|(charge, envelope)| (envelope, charge)), on_loss: image.on_loss };
        self.0.lock().insert((owner, name.clone()), claim);
        if delivery.router.arbiter(name).is_none() {
            self.confirm(delivery, name);
        }
    }
}

/// Has the cluster's record of a name brought into line with the registry's table.
fn review<T>(delivery: &Delivery<T>, name: &str) {
    if let Some(cluster) = delivery.router.arbiter(name) {
        cluster.review(name, || delivery.registry().names.lookup(name).is_some());
    }
}

/// Ends an actor that has waited for its name, and has its spawner told why.
fn refuse_start<T>(delivery: &Delivery<T>, address: Address, cause: Failure) {
    delivery.registry().set_refusal(address, cause);
    delivery.local.kill(address, Reason::Stopped.because(""));
}
