//! The requests that an actor has been handed and has yet to answer. The guest knows each only by its id here, so it can
//! answer only what it was asked, and only once.

use std::sync::Arc;

use super::visitors::Visitors;
use super::{Owner, Resource, Token};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Ticket};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::table::{Table, TableImage, id};

/// One tenant can use one of this many parts of a service's `open_calls`.
const PARTS_OF_OPEN_CALLS: usize = 8;

id! {
    /// What `wit/` calls a ticket.
    RequestId
}

#[derive(Default)]
pub struct Requests {
    open: Table<RequestId, Ticket>,
    /// Only a service has this.
    visitors: Option<Box<Visitors>>,
}

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.open.len() == 0
    }

    /// Files a request, and returns its id. If the actor cannot pay for that, the request fails.
    #[inline(always)]
    pub(super) fn accept<T: Token>(&mut self, owner: &mut Owner<T>, ticket: Ticket) -> Option<u64> {
        self.make_room(owner);
        let filed = self.open.insert(ticket, &mut owner.charge);
        filed.inspect_err(|failure| owner.delivery().fail(ticket, owner.address, failure)).ok().map(u64::from)
    }

    /// Like [`Resource::receive`], for a tenant's message or request to a service.
    #[cold]
    pub(super) fn accept_visitor<T: Token>(&mut self, owner: &mut Owner<T>, envelope: &Envelope) -> Option<u64> {
        let (tenant, ticket, visitors) =
            (envelope.visitor()?, envelope.ticket(), self.visitors.get_or_insert_default());
        visitors.note_sender(ticket.caller, tenant);
        if envelope.kind == Kind::Message {
            return Some(0);
        }
        // Otherwise one tenant's requests could push those of the others out.
        let max = owner.role.limits.open_calls.0.div_ceil(PARTS_OF_OPEN_CALLS);
        if visitors.open_requests(tenant) >= max {
            let limit = format_args!("the service has {max} of this tenant's unanswered");
            owner.delivery().fail(ticket, owner.address, &Failure::limit("open_calls", limit));
            return None;
        }
        let id = self.accept(owner, ticket)?;
        self.visitors.get_or_insert_default().add_request(ticket.caller, tenant);
        Some(id)
    }

    /// The tenant of an actor that has sent the latest mail from any tenant, or that waits for an answer.
    pub fn tenant_of(&self, sender: Address) -> Option<&Arc<str>> {
        self.visitors.as_ref()?.tenant_of(sender)
    }

    #[inline(always)]
    fn note_closed(&mut self, ticket: Ticket) {
        if let Some(visitors) = &mut self.visitors {
            visitors.remove_request(ticket.caller);
        }
    }

    /// If the actor has all the requests that it may, this fails an old one and returns it. Refusing the new request instead
    /// would let callers that have long gone block the actor for good.
    #[inline(always)]
    pub fn make_room<T: Token>(&mut self, owner: &Owner<T>) -> Option<Ticket> {
        if self.open.len() >= owner.role.limits.open_calls.0 { self.give_up_an_old_one(owner) } else { None }
    }

    #[cold]
    fn give_up_an_old_one<T: Token>(&mut self, owner: &Owner<T>) -> Option<Ticket> {
        let limit = format_args!("the callee has {} unanswered", owner.role.limits.open_calls);
        let ticket = self.open.evict()?;
        self.note_closed(ticket);
        owner.delivery().fail(ticket, owner.address, &Failure::limit("open_calls", limit));
        Some(ticket)
    }

    /// Takes a request out, for the guest to answer it.
    #[inline(always)]
    pub fn take<T: Token>(&mut self, owner: &mut Owner<T>, id: u64) -> Outcome<Ticket> {
        self.open.remove(RequestId(id), &mut owner.charge).inspect(|&ticket| self.note_closed(ticket)).ok_or_else(
            || {
                owner.delivery().local.count_discarded_reply();
                Status::INVALID.because("this actor has no such ticket")
            },
        )
    }

    /// The callers are failed only after all else has been freed, so that is no part of [`Resource::cancel`].
    pub(super) fn take_all(&mut self, charge: &mut Charge) -> Vec<Ticket> {
        self.visitors = None;
        self.open.drain(charge).map(|(_, ticket)| ticket).collect()
    }
}

impl Resource for Requests {
    type Image = TableImage<Ticket>;

    fn is_awaiting(&self) -> bool {
        !self.is_empty()
    }

    fn shrink(&mut self, charge: &mut Charge) {
        self.open.shrink(charge);
    }

    fn export<T: Token>(&self, _: &Owner<T>) -> Self::Image {
        self.open.export(|&ticket| ticket)
    }

    fn import<T: Token>(owner: &mut Owner<T>, image: Self::Image) -> Outcome<Self> {
        Ok(Self { open: Table::import(image, &mut owner.charge, |_, ticket| ticket), visitors: None })
    }
}
