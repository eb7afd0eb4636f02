//! What the host notes about a callback: how long a sampled message has waited and run, and what a guest that has crashed
//! had in hand.

use super::context::Context;
use crate::actor::envelope::{Envelope, Mark};
use crate::actor::failure::{Exit, InHand};
use crate::actor::methods;
use crate::sandbox::Instance;
use crate::{clock, sampling};

#[derive(Clone, Copy)]
pub(super) enum Callback<'a> {
    Handle(&'a Envelope),
    /// Any other callback, by its name.
    Other(&'static str),
}

impl Callback<'_> {
    /// Adds to a crash that it has happened in this callback.
    #[cold]
    #[inline(never)]
    pub fn blame(self, context: &Context, exit: Exit) -> Exit {
        if !exit.reason.is_crash() {
            return exit;
        }
        let in_hand = match self {
            Self::Other(name) => InHand { callback: name.into(), method: None, source: None },
            Self::Handle(envelope) => {
                let (description, is_mail) = (context.owner.role.code().methods(), envelope.kind.is_bounded());
                let method = is_mail.then(|| methods::name_in(description, envelope.payload())).flatten();
                InHand {
                    callback: format!("{:?}", envelope.kind).to_lowercase(),
                    method: method.map(|name| format!("{name:.255}")),
                    source: Some(envelope.source),
                }
            }
        };
        Exit { in_hand: Some(Box::new(in_hand)), ..exit }
    }
}

/// Runs `handle`, and times it if the envelope is marked.
pub(super) fn handle(guest: &mut Instance<Context>, envelope: &Envelope) -> Result<(), Exit> {
    let began = (envelope.mark != Mark::NONE).then(clock::now);
    let sample = began.and_then(|now| sampling::finish(envelope.mark, now));
    if let Some(sample) = &sample {
        guest.host().owner.role.module.meters.mailbox_wait.add(sample.wait, sample.weight);
    }
    let outcome = guest.handle(envelope);
    if let Some((began, sample)) = began.zip(sample) {
        guest.host().owner.role.module.meters.handler_time.add(clock::now() - began, sample.weight);
    }
    outcome
}
