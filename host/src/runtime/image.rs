//! Turns a paused actor into its image for a checkpoint, and an image back into an actor.

use std::io;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use super::Runtime;
use super::context::{Context, Footprint, Kin};
use super::spawn::ACTOR_BYTES;
use super::token::{NoInstance, RunToken};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::Ticket;
use crate::actor::failure::Reason;
use crate::actor::lineage::Lineage;
use crate::application::Role;
use crate::checkpoint::Image;
use crate::lifecycle::Lifecycle;
use crate::registry::{Links, Metadata};
use crate::resources::Resources;
use crate::sandbox::{Snapshot, SnapshotImage};
use crate::supervision::{Child, Subtree, Supervisor};

/// What an actor shares with others. A checkpoint stores each of these once, and an image refers to them by index.
pub struct References {
    pub role: Arc<Role>,
    pub supervised_as: Option<Child>,
    pub subtree: Option<Arc<Subtree>>,
    /// The supervisor of the actor's children.
    pub supervisor: Option<Arc<Supervisor>>,
    /// The lineage that the actor counts toward.
    pub descent: Option<Lineage>,
    /// The lineage that its children count toward.
    pub lineage: Option<Lineage>,
}

pub fn references(token: &mut RunToken) -> References {
    let Context { runtime, owner, kin, .. } = &*token.context();
    let linked = runtime.registry().read(owner.address, |actor| (actor.supervised_as(), actor.subtree.clone()));
    let (supervised_as, subtree) = linked.unwrap_or_default();
    References {
        role: owner.role.clone(),
        supervised_as,
        subtree,
        supervisor: kin.supervisor.clone(),
        descent: kin.descent.as_ref().map(|descent| descent.parent().clone()),
        lineage: kin.lineage.clone(),
    }
}

/// Hands `sink` the actor's memory, and returns what its image needs to read that back.
pub fn export_memory(
    token: &mut RunToken,
    sink: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<Option<SnapshotImage>> {
    let snapshot = match token {
        RunToken::Awake(instance) => instance.live().map(|live| live.export(sink)),
        RunToken::Asleep(sleeper) => match &sleeper.why {
            NoInstance::Hibernated(snapshot) => Some(snapshot.export(sink)),
            NoInstance::Unborn | NoInstance::Native(_) => None,
        },
    };
    snapshot.transpose()
}

/// Returns all of an actor but its memory and its references. If its memory cannot be saved, a restore ends it.
pub fn export(token: &mut RunToken) -> Image {
    let can_be_saved = token.can_be_saved();
    let context = token.context();
    // The cluster can move an envelope from a resource to the mailbox meanwhile. In this order it is saved twice at worst,
    // which does no harm, and is never missed.
    let resources = context.resources.export(&context.owner);
    let cause = (!can_be_saved).then_some("a checkpoint cannot hold the actors of its module");
    Image {
        lifecycle: context.lifecycle.export(),
        resources,
        memory_size: context.footprint.memory,
        table_elements: context.footprint.table_elements,
        ..export_slot(context.runtime, context.address(), cause)
    }
}

/// For a tenant's actor that the pause has stopped in the middle of a callback. A restore ends it, and so tells its
/// supervisor, its watchers and its children.
pub fn export_interrupted(runtime: &Runtime, address: Address) -> Option<(References, Image)> {
    let references = runtime.registry().read(address, |actor| References {
        role: actor.role.clone(),
        supervised_as: actor.supervised_as(),
        subtree: actor.subtree.clone(),
        supervisor: None,
        descent: None,
        lineage: None,
    })?;
    let slot = export_slot(runtime, address, Some("it was in the middle of a callback at the checkpoint"));
    Some((references, Image { lifecycle: Lifecycle::running().export(), ..slot }))
}

/// What other threads can reach of an actor. With a `cause`, it is saved as killed.
fn export_slot(runtime: &Runtime, address: Address, cause: Option<&str>) -> Image {
    let (registry, router) = (runtime.registry(), &runtime.delivery().router);
    // A checkpoint has no links to other nodes, and no thread waits for an answer after a restore.
    let is_actor_here = |watcher: &Ticket| watcher.caller != registry.origin() && router.is_local(watcher.caller);
    let linked = registry.read(address, |actor| {
        let none = Links::default();
        let links = actor.links.as_deref().unwrap_or(&none);
        Image {
            serial: actor.serial,
            parent: actor.parent,
            children: links.children.iter().copied().filter(|&child| router.is_local(child)).collect(),
            watchers: links.watchers.iter().copied().filter(is_actor_here).collect(),
            has_remote_parent: links.has_remote_parent,
            ..Image::default()
        }
    });
    let mut mailbox = registry.slot(address).mailbox.export();
    mailbox.kill = mailbox.kill.or(cause.map(|cause| (Reason::Killed.code(), cause.into())));
    Image { address, mailbox, ..linked.unwrap_or_default() }
}

/// Puts an actor back at its old address, hibernated. The node's threads have yet to start.
pub fn import(runtime: &'static Runtime, image: Image, references: References) -> Result<()> {
    let Image { address, serial, parent, children, watchers, .. } = image;
    let References { role, supervised_as, subtree, supervisor, descent, lineage } = references;
    let links = (!children.is_empty() || !watchers.is_empty() || supervised_as.is_some()).then(|| {
        let (children, watchers) = (children.into_iter().collect(), watchers.into_iter().collect());
        Box::new(Links { children, watchers, supervised_as, ..Links::default() })
    });
    let slot = runtime.registry().import(Metadata { address, role: role.clone(), serial, parent, subtree, links });
    let is_stopping = image.mailbox.stop_asked;
    slot.mailbox.import(image.mailbox, &role.family.mail).context("it is malformed")?;
    if is_stopping {
        runtime.local().set_stop_deadline(address, &role);
        runtime.local().limit_visitors_time(address, &role);
    }
    if image.has_remote_parent {
        runtime
            .local()
            .kill(address, Reason::ParentEnded.because("node down: this node has been restored from a checkpoint"));
    }

    let charge = Charge::none(&role.family.memory);
    let mut context = Context::new(runtime, address, role, charge, Lifecycle::import(image.lifecycle));
    context.footprint = Footprint { memory: image.memory_size, table_elements: image.table_elements };
    context.owner.charge.grow_regardless(ACTOR_BYTES + context.instance_bytes());
    context.kin = Kin { descent: descent.as_ref().map(Lineage::replace_child), lineage, supervisor };
    let first_name = image.resources.names.first().map(|first| first.name.clone());
    let label = || format!("for {}", first_name.unwrap_or_else(|| address.to_string()));
    match Resources::import(&mut context.owner, image.resources) {
        Ok(resources) => context.resources = resources,
        // A tenant's port that is taken must not keep the node from starting.
        Err(failure) if !context.owner.role.tenant().is_operator() => {
            runtime.local().kill(address, Reason::Failed.because(format!("it cannot be restored: {failure}")));
        }
        Err(failure) => return Err(failure).with_context(label),
    }
    context.show_phase();
    let why = image.snapshot.map_or(NoInstance::Unborn, |snapshot| NoInstance::Hibernated(Snapshot::import(snapshot)));
    RunToken::asleep(context, why).park();
    Ok(())
}
