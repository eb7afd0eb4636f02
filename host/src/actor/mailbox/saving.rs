//! A mailbox in a checkpoint. Envelopes from timers and sockets are left out, because they can come during
//! the pause: the restore makes them again from the actor's tables.

use super::{Mailbox, Rare};
use crate::actor::address::Address;
use crate::actor::budget::{Budget, Charge};
use crate::actor::envelope::{Body, Envelope, INLINE_BYTES, Kind};
use crate::actor::failure::Reason;
use crate::checkpoint::records;

const KINDS: [Kind; 9] = {
    use Kind::*;
    [Message, Request, Reply, Failure, Notice, Gap, Init, Expired, Stop]
};

const REASONS: [Reason; 11] = {
    use Reason::*;
    [Exited, Stopped, Killed, Failed, Panicked, Trapped, Limit, ParentEnded, Absent, GroupEnded, Escalated]
};

impl Envelope {
    pub fn save(&self) -> records::Envelope {
        let Self { kind, source, id, format, is_published, ref body } = *self;
        let body = records::SharedBytes(if let Body::Shared(bytes) = body { bytes.clone() } else { body[..].into() });
        records::Envelope { kind: kind as u8, source: source.0, id, format, body, is_published, body_number: None }
    }

    /// Returns `None` for a kind that is not known.
    pub fn restore(
        records::Envelope { kind, source, id, format, body, is_published, .. }: records::Envelope,
    ) -> Option<Self> {
        let kind = KINDS.into_iter().find(|&known| known as u8 == kind)?;
        let body = if body.0.len() > INLINE_BYTES { Body::Shared(body.0) } else { Body::from(&*body.0) };
        Some(Self { kind, source: Address(source), id, format, body, is_published })
    }
}

impl<R> Mailbox<R> {
    pub fn save(&self) -> Option<records::Mailbox> {
        let (guard, none) = (self.0.lock(), Rare::default());
        let open = guard.as_ref()?;
        let rare = open.rare.as_deref().unwrap_or(&none);
        let mail =
            rare.urgent.iter().chain(&rare.held).chain(&open.queue).filter(|envelope| KINDS.contains(&envelope.kind));
        Some(records::Mailbox {
            mail: mail.map(Envelope::save).collect(),
            line: rare.line.iter().map(|(&place, (envelope, _))| (place, envelope.save())).collect(),
            last_position: open.last_place,
            signals: rare.signals.iter().copied().collect(),
            kill: rare.doom.as_ref().map(|exit| (exit.reason as u32, exit.text.clone())),
            stop_asked: open.stop_asked,
        })
    }

    /// Fills one that has just been opened. Its line is charged to `budget`. Returns nothing for a kind or
    /// reason that is not known.
    pub fn restore(&self, saved: records::Mailbox, budget: &std::sync::Arc<Budget>) -> Option<()> {
        let mut guard = self.0.lock();
        let open = guard.as_mut()?;
        (open.last_place, open.stop_asked) = (saved.last_position, saved.stop_asked);
        for envelope in saved.mail {
            match Envelope::restore(envelope)? {
                other if other.kind != Kind::Gap => open.push(other),
                gap if open.rare.as_ref().is_some_and(|rare| rare.gaps.contains(&*gap.body)) => {}
                gap => open.push_gap(gap),
            }
        }
        open.charge.grow_regardless(open.lacking_for(0));
        let mut rare = Rare { signals: saved.signals.into(), ..*open.rare.take().unwrap_or_default() };
        if let Some((reason, text)) = saved.kill {
            rare.doom = Some(Box::new(REASONS.into_iter().find(|&known| known as u32 == reason)?.because(text)));
        }
        for (place, envelope) in saved.line {
            let envelope = Envelope::restore(envelope)?;
            let cost = Charge::regardless(budget, envelope.load().weight);
            rare.line.insert(place, (envelope, cost));
        }
        open.rare = (!rare.is_empty()).then(|| Box::new(rare));
        Some(())
    }
}
