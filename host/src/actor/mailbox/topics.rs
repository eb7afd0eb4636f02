//! Published messages. A publisher never waits for room. A subscriber without room gets a gap instead of the message,
//! and nothing more of that topic until it has received the gap. So each topic has at most one gap, and no gap is
//! missed.

use super::{Mailbox, Open, Refusal, Woken};
use crate::actor::address::Address;
use crate::actor::envelope::Envelope;

impl<T> Mailbox<T> {
    /// Posts a message, or else a gap. Also returns why the message was refused, if it was.
    pub fn post_published(&self, to: Address, topic: &str, message: Option<&Envelope>) -> (Woken<T>, Option<Refusal>) {
        let post = |open: &mut Open<T>| {
            if open.rare.as_ref().is_some_and(|rare| rare.gaps.contains(topic.as_bytes())) {
                return Err(Refusal::Full);
            }
            let room =
                message.ok_or(Refusal::Full).and_then(|message| open.prepare_for(message.load()).map(|()| message));
            match room {
                Ok(message) => open.push(message.clone()),
                Err(_) => open.push_gap(Envelope::gap(to, topic)),
            }
            Ok((open.wake_for_work(), room.err()))
        };
        self.with(to, post).unwrap_or_else(|refusal| (Woken(None), Some(refusal)))
    }

    /// The number of gaps in the mailbox.
    pub fn gaps(&self) -> usize {
        self.0.lock().as_ref().and_then(|open| open.rare.as_ref()).map_or(0, |rare| rare.gaps.len())
    }
}

impl<T> Open<T> {
    /// A gap cannot be refused, so it may overdraw the family's budget. Each subscription has at most one, and an
    /// overdrawn family gets no new subscriptions.
    pub(super) fn push_gap(&mut self, gap: Envelope) {
        self.charge.grow_regardless(self.lacking_for(gap.load().weight));
        self.rare.get_or_insert_default().gaps.insert(gap.body[..].into());
        self.push(gap);
    }
}
