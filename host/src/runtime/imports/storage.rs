//! A durable actor's state, map, reminders and durable messages.

use super::mail::check_size;
use crate::actor::envelope::Payload;
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::limits::Limits;
use crate::delivery::Awaiting;
use crate::durable::{check_range, millis};
use crate::runtime::context::Context;
use crate::runtime::durable::Activation;
use crate::sandbox::host::{Storage, Wait};
use crate::store::{Letter, Reminder};

/// The option of `storage.range` that starts from the end.
const DESCENDING: u32 = 1;

fn not_durable() -> Failure {
    Status::INVALID.because("this actor is not durable: its module needs `durable = true` in the manifest")
}

fn durable(context: &mut Context) -> Outcome<(&mut Activation, &Limits)> {
    Ok((context.durable.as_deref_mut().ok_or_else(not_durable)?, &context.owner.role.limits))
}

impl Storage for Context {
    fn name(&mut self) -> Outcome<String> {
        durable(self).map(|(activation, _)| activation.key().to_string())
    }

    fn save(&mut self, version: u32, state: &[u8]) -> Outcome {
        durable(self).and_then(|(activation, limits)| activation.journal.save(version, state, limits))
    }

    fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Outcome {
        durable(self).and_then(|(activation, limits)| activation.journal.put(key, value, limits))
    }

    fn range(&mut self, from: &[u8], to: &[u8], count: u32, options: u32, wait: Wait) -> Outcome {
        let activation = self.durable.as_mut().ok_or_else(not_durable)?;
        if options & !DESCENDING != 0 {
            return Err(Status::INVALID.because("an option of this range is not known"));
        }
        let range = check_range(from, to, count as usize, options == DESCENDING)?;
        self.resources.calls.start(&mut self.owner, wait, |owner, call| {
            Ok((Awaiting::Reply, activation.read_range(call, range, &owner.role)?))
        })
    }

    fn remind(&mut self, name: &str, due: u64, period: u64, message: Payload<'_>) -> Outcome {
        check_size(&self.owner.role, message)?;
        let (activation, limits) = durable(self)?;
        let reminder =
            Reminder { due: millis(due), period: millis(period), format: message.format, body: message.body.into() };
        activation.journal.remind(name, Some(reminder), limits).map(|()| activation.agenda.note_change(name))
    }

    fn cancel_reminder(&mut self, name: &str) -> Outcome {
        let (activation, limits) = durable(self)?;
        if !activation.journal.has_reminder(name) {
            return Ok(());
        }
        activation.journal.remind(name, None, limits).map(|()| activation.agenda.note_change(name))
    }

    fn send_durably(&mut self, to: &str, message: Payload<'_>) -> Outcome {
        check_size(&self.owner.role, message)?;
        let receiver = self.runtime.delivery().router.key(&self.owner.role.tenant().qualify(to))?;
        let (activation, limits) = durable(self)?;
        let to = receiver.ok_or_else(|| {
            Status::NO_SUCH_ACTOR.because(format!("{to:.255} is not `MODULE/KEY` of a durable module"))
        })?;
        activation.journal.send(Letter { to, format: message.format, body: message.body.into() }, limits)
    }

    fn delete(&mut self) -> Outcome {
        durable(self).map(|(activation, _)| activation.journal.delete())
    }
}
