//! The mail that an actor leaves when it ends, and its way to a successor.

use super::{Mailbox, Open};
use crate::actor::address::Address;
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind};

#[derive(Default)]
pub struct Leftovers {
    pub queued: Vec<Envelope>,
    /// The messages that waited for room, each with its sender's charge.
    pub in_line: Vec<(Envelope, Charge)>,
}

impl<T> Mailbox<T> {
    /// Refuses all further mail, and returns what is left.
    pub fn close(&self) -> Leftovers {
        let Some(open) = self.0.lock().take() else { return Leftovers::default() };
        let rare = open.rare.unwrap_or_default();
        let visitors = rare.visitors.into_lines().map(|waiting| (waiting, Charge::none(open.charge.budget())));
        let line = rare.line.into_values().filter(|(waiting, _)| waiting.kind == Kind::Message);
        let in_line = line.chain(visitors).collect();
        Leftovers { queued: rare.held.into_iter().chain(open.queue).collect(), in_line }
    }

    /// Takes the messages and requests from an actor that holds its mail, for a successor on another node.
    pub fn take_mail(&self, of: Address) -> Vec<Envelope> {
        let take = |open: &mut Open<T>| {
            let rare = open.rare.get_or_insert_default();
            let (held, line) = (std::mem::take(&mut rare.held), std::mem::take(&mut rare.line));
            let visitors = std::mem::take(&mut rare.visitors);
            let (mut mail, others): (Vec<_>, Vec<_>) =
                held.into_iter().chain(open.queue.drain(..)).partition(|envelope| envelope.kind.is_bounded());
            open.queue.extend(others);
            mail.iter().for_each(|envelope| open.count_out(envelope.load(), 1));
            mail.extend(line.into_values().map(|(waiting, _)| waiting).filter(|waiting| waiting.kind == Kind::Message));
            mail.extend(visitors.into_lines());
            open.visiting = 0;
            Ok(mail)
        };
        self.with(of, take).unwrap_or_default()
    }

    /// Takes over as many of a predecessor's messages and requests as fit, ahead of the actor's own mail. The actor has
    /// not started yet, so this wakes nobody.
    pub fn inherit(&self, to: Address, mail: &mut Vec<Envelope>) {
        _ = self.with(to, |open| {
            mail.retain(|envelope| {
                let fits = envelope.visitor().is_some()
                    || (envelope.kind.is_bounded() && open.make_room(envelope.load()).is_ok());
                if fits {
                    open.put_ahead(envelope.clone());
                }
                !fits
            });
            Ok(())
        });
    }

    /// Like [`inherit`](Self::inherit), for an actor that nobody has sent to yet. It takes all of the messages and requests
    /// in `mail` whatever its bounds say, and the line too.
    pub fn inherit_all(&self, to: Address, mail: Leftovers) {
        _ = self.with(to, |open| {
            for envelope in mail.queued {
                open.charge.grow_regardless(open.lacking_for(envelope.load().weight));
                open.put_ahead(envelope);
            }
            for waiting in mail.in_line {
                open.last_position += 1;
                open.rare.get_or_insert_default().line.insert(open.last_position, waiting);
            }
            Ok(())
        });
    }
}

impl<T> Open<T> {
    fn put_ahead(&mut self, envelope: Envelope) {
        self.count_in(envelope.load());
        self.count_visitor_in(&envelope);
        self.rare.get_or_insert_default().held.push_back(envelope);
    }
}
