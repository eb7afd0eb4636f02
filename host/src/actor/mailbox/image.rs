//! A mailbox in a checkpoint. Envelopes from timers and sockets are left out, because they can come while the node is
//! paused. A restore makes them again from the actor's resources.

use std::sync::Arc;

use super::{Mailbox, Rare};
use crate::actor::address::Address;
use crate::actor::budget::{Budget, Charge};
use crate::actor::envelope::{Body, Envelope, INLINE_BYTES, Kind, Mark, Stamp};
use crate::actor::failure::Reason;
use crate::stored::{Index, SharedBytes, stored};

const STORED_KINDS: [Kind; 9] = {
    use Kind::*;
    [Message, Request, Reply, Failure, Notice, Gap, Init, Expired, Stop]
};

stored! {
    pub struct MailboxImage {
        pub mail: Vec<EnvelopeImage>,
        /// The messages that wait for room, each with its position.
        pub line: Vec<(u64, EnvelopeImage)>,
        pub last_position: u64,
        pub signals: Vec<u32>,
        /// The reason and the cause, if the actor has been killed and has yet to end.
        pub kill: Option<(u32, String)>,
        pub stop_asked: bool,
    }

    pub struct EnvelopeImage {
        pub kind: u8,
        pub source: Address,
        pub id: u64,
        pub format: u32,
        pub body: SharedBytes,
        pub is_published: bool,
        /// Subscribers share a published body, so it gets a number. Only the first envelope with that number holds it.
        pub body_number: Option<Index>,
        /// The tenant that has sent it to a service.
        pub visitor: Option<String>,
    }
}

impl From<&Envelope> for EnvelopeImage {
    fn from(envelope @ &Envelope { kind, source, id, format, is_published, ref body, .. }: &Envelope) -> Self {
        let visitor = envelope.visitor().map(ToString::to_string);
        let body = SharedBytes(if let Body::Shared(bytes, _) = body { bytes.clone() } else { body[..].into() });
        Self { kind: kind as u8, source, id, format, body, is_published, body_number: None, visitor }
    }
}

impl EnvelopeImage {
    /// Returns `None` for a kind that is not known.
    pub fn into_envelope(self) -> Option<Envelope> {
        let Self { kind, source, id, format, body: SharedBytes(bytes), is_published, visitor, .. } = self;
        let kind = STORED_KINDS.into_iter().find(|&known| known as u8 == kind)?;
        let body = if bytes.len() > INLINE_BYTES { Body::Shared(bytes, None) } else { Body::from(&*bytes) };
        let envelope = Envelope { kind, source, id, format, body, is_published, mark: Mark::NONE };
        Some(match visitor {
            Some(tenant) => envelope.stamped(Stamp { tenant: tenant.into(), _cost: None }),
            None => envelope,
        })
    }
}

impl<T> Mailbox<T> {
    pub fn export(&self) -> MailboxImage {
        let guard = self.0.lock();
        let Some(open) = guard.as_ref() else { return MailboxImage::default() };
        let none = Rare::default();
        let rare = open.rare.as_deref().unwrap_or(&none);
        let mail = rare
            .urgent
            .iter()
            .chain(&rare.held)
            .chain(&open.queue)
            .filter(|envelope| STORED_KINDS.contains(&envelope.kind));
        let line = rare.line.iter().map(|(position, (envelope, _))| (position, envelope));
        MailboxImage {
            mail: mail.map(EnvelopeImage::from).collect(),
            line: line.chain(rare.visitors.lines()).map(|(&position, envelope)| (position, envelope.into())).collect(),
            last_position: open.last_position,
            signals: rare.signals.iter().copied().collect(),
            kill: rare.kill.as_ref().map(|exit| (exit.reason.code(), exit.text.clone())),
            stop_asked: open.stop_asked,
        }
    }

    /// Fills a mailbox that has just been opened, and charges its line to `budget`. Returns `None` if the image has a
    /// kind or a reason that is not known.
    pub fn import(&self, image: MailboxImage, budget: &Arc<Budget>) -> Option<()> {
        let mut guard = self.0.lock();
        let open = guard.as_mut()?;
        (open.last_position, open.stop_asked) = (image.last_position, image.stop_asked);
        for envelope in image.mail {
            match envelope.into_envelope()? {
                other if other.kind != Kind::Gap => {
                    open.count_visitor_in(&other);
                    open.push(other);
                }
                gap if open.rare.as_ref().is_some_and(|rare| rare.gaps.contains(&*gap.body)) => {}
                gap => open.push_gap(gap),
            }
        }
        open.charge.grow_regardless(open.lacking_for(0));
        let mut rare = Rare { signals: image.signals.into(), ..*open.rare.take().unwrap_or_default() };
        if let Some((reason, text)) = image.kill {
            rare.kill = Some(Box::new(Reason::from_code(reason)?.because(text)));
        }
        for (position, envelope) in image.line {
            let envelope = envelope.into_envelope()?;
            if envelope.visitor().is_some() {
                rare.visitors.join_line(position, envelope);
            } else {
                let cost = Charge::regardless(budget, envelope.load().weight);
                rare.line.insert(position, (envelope, cost));
            }
        }
        open.rare = (!rare.is_empty()).then(|| Box::new(rare));
        Some(())
    }
}
