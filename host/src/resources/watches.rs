//! The actors whose ends an actor is to be told of. A watch keeps its entry until its notice has come, or cannot come.

use super::{Owner, Resource, Token, link_broken_by_restore};
use crate::actor::address::{Address, Target};
use crate::actor::envelope::{CallId, Envelope, Kind};
use crate::actor::failure::{Failure, Outcome, Reason, Status};
use crate::actor::table::{Table, TableImage};
use crate::stored::{is_default, stored};

struct Watch {
    whom: Address,
    /// `None` once the watch has been cancelled.
    tag: Option<u64>,
}

/// Most of a million actors have none.
#[derive(Default)]
pub struct Watches(Option<Box<Table<CallId, Watch>>>);

impl Watches {
    pub fn start<T: Token>(&mut self, owner: &mut Owner<T>, whom: Target<'_>, tag: u64) -> Outcome<CallId> {
        let watches = self.0.get_or_insert_default();
        if watches.len() >= owner.role.limits.watches.0 {
            return Err(Failure::limit("watches", owner.role.limits.watches));
        }
        let id = watches.insert(Watch { whom: Address::NOBODY, tag: Some(tag) }, &mut owner.charge)?;
        let watched = owner.delivery().commands().watch(owner.sender(), id, whom);
        let whom = watched.inspect_err(|_| _ = watches.remove(id, &mut owner.charge))?;
        if let Some(watch) = watches.get_mut(id) {
            watch.whom = whom;
        }
        Ok(id)
    }

    pub fn stop<T: Token>(&mut self, owner: &mut Owner<T>, id: CallId) -> Outcome {
        let watch = self.0.as_mut().and_then(|watches| watches.get_mut(id)).filter(|watch| watch.tag.is_some());
        let watch = watch.ok_or_else(|| Status::INVALID.because("this actor has no such watch"))?;
        watch.tag = None;
        if owner.delivery().commands().unwatch(owner.ticket(id), watch.whom) {
            self.remove(owner, id);
        }
        Ok(())
    }

    /// Returns the guest's tag, unless the watch was cancelled.
    fn remove<T: Token>(&mut self, owner: &mut Owner<T>, id: CallId) -> Option<u64> {
        self.0.as_mut()?.remove(id, &mut owner.charge)?.tag
    }
}

stored! {
    pub struct WatchImage {
        pub whom: Address,
        pub tag: Option<u64>,
        /// Whether the checkpoint does not hold the watched actor.
        pub is_remote: bool,
    }
}

impl Resource for Watches {
    type Image = TableImage<WatchImage>;

    fn receive<T: Token>(&mut self, owner: &mut Owner<T>, envelope: &mut Envelope) -> Option<u64> {
        if envelope.kind == Kind::Notice { self.remove(owner, CallId(envelope.id)) } else { None }
    }

    fn cancel<T: Token>(&mut self, owner: &mut Owner<T>) {
        let Some(watches) = &mut self.0 else { return };
        for (id, watch) in watches.drain(&mut owner.charge) {
            owner.delivery().commands().unwatch(owner.ticket(id), watch.whom);
        }
    }

    fn is_awaiting(&self) -> bool {
        self.0.as_ref().is_some_and(|watches| watches.len() > 0)
    }

    fn export<T: Token>(&self, owner: &Owner<T>) -> Self::Image {
        let image = |&Watch { whom, tag }: &Watch| WatchImage {
            whom,
            tag,
            is_remote: !owner.delivery().registry().is_ordinary(whom),
        };
        self.0.as_ref().map(|watches| watches.export(image)).unwrap_or_default()
    }

    fn import<T: Token>(owner: &mut Owner<T>, image: Self::Image) -> Outcome<Self> {
        if is_default(&image) {
            return Ok(Self(None));
        }
        let mut broken = Vec::new();
        let watches = Table::import(image, &mut owner.charge, |id, WatchImage { whom, tag, is_remote }| {
            broken.extend(is_remote.then_some((whom, id)));
            Watch { whom, tag }
        });
        let exit = Reason::NodeDown.because(link_broken_by_restore().text());
        broken.into_iter().for_each(|(whom, id)| owner.post(Envelope::notice(whom, id, &exit)));
        Ok(Self(Some(Box::new(watches))))
    }
}
