//! What a durable actor handles next, in its order, and the idempotency keys among that.
//!
//! A call with a key cannot run until the store has said whether it is a repeat. Mail is taken ahead from the mailbox, so
//! that many such calls share one look.

use std::collections::{HashMap, HashSet, VecDeque};

use super::journal::Journal;
use super::{millis, wall_time};
use crate::actor::budget::Charge;
use crate::actor::envelope::{Envelope, Kind, Ticket, format};
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::idempotency::Keyed;
use crate::actor::limits::Limits;
use crate::store::{Record, Usage, Work};

/// No more mail is taken ahead once there are this many items, or this many bytes of it.
const MAX_ITEMS: usize = 64;
const MAX_BYTES: usize = 256 << 10;

pub enum Item {
    Mail(Envelope),
    /// A message or request with an idempotency key, and what the store has of that key.
    Keyed(Envelope, Outcome<Option<Record>>),
    Work(Work),
    /// A signal that came before the actor had started.
    Signal(u32),
}

enum Entry {
    Ready(Item),
    /// Mail whose idempotency key has yet to be looked up.
    Unchecked {
        mail: Envelope,
        key: Vec<u8>,
        is_asked: bool,
    },
}

/// A request with a key that the guest has yet to answer.
struct OpenCall {
    key: Vec<u8>,
    fingerprint: i64,
    /// Whether the store has been told that it has begun.
    is_recorded: bool,
}

impl Item {
    fn bytes(&self) -> usize {
        match self {
            Self::Keyed(mail, Ok(Some(record))) => mail.body.len() + record.body.len(),
            Self::Mail(mail) | Self::Keyed(mail, _) => mail.body.len(),
            Self::Work(work) => work.body.len(),
            Self::Signal(_) => 0,
        }
    }
}

pub struct Intake {
    entries: VecDeque<Entry>,
    /// Pays for the bodies among the entries. The node has accepted them already, so it is never refused.
    charge: Charge,
    /// The keys for which a look at the store would not give the final word.
    busy_keys: HashSet<Vec<u8>>,
    open_calls: HashMap<Ticket, OpenCall>,
    /// Whether any of those is not yet recorded.
    has_unrecorded: bool,
    /// The keys whose final records are in the open turn.
    answered: Vec<Vec<u8>>,
}

impl Intake {
    pub fn new(charge: Charge) -> Self {
        let (entries, busy_keys, open_calls, answered) = Default::default();
        Self { entries, charge, busy_keys, open_calls, has_unrecorded: false, answered }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MAX_ITEMS || self.charge.bytes() >= MAX_BYTES
    }

    pub fn push(&mut self, item: Item) {
        self.charge.grow_regardless(item.bytes());
        self.entries.push_back(Entry::Ready(item));
    }

    /// Takes an envelope from the mailbox. After a failure, it has not run and never will.
    pub fn push_mail(&mut self, envelope: &Envelope) -> Outcome {
        let entry = if envelope.kind.is_bounded() && envelope.format == format::KEYED {
            let key = Vec::from(Keyed::decode(&envelope.body)?.key);
            if !self.busy_keys.insert(key.clone()) {
                return Err(Status::UNAVAILABLE.because("a call with the same idempotency key is still running"));
            }
            Entry::Unchecked { mail: envelope.clone(), key, is_asked: false }
        } else {
            Entry::Ready(Item::Mail(envelope.clone()))
        };
        self.charge.grow_regardless(envelope.body.len());
        self.entries.push_back(entry);
        Ok(())
    }

    /// Returns the keys to look up. Their records must come to [`note_record`](Self::note_record) in the same order.
    pub fn take_lookups(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.entries.iter_mut().filter_map(|entry| match entry {
            Entry::Unchecked { key, is_asked, .. } => (!std::mem::replace(is_asked, true)).then(|| key.clone()),
            Entry::Ready(_) => None,
        })
    }

    pub fn note_record(&mut self, record: Outcome<Option<Record>>) {
        for entry in &mut self.entries {
            if let Entry::Unchecked { mail, .. } = entry {
                let (paid, item) = (mail.body.len(), Item::Keyed(mail.clone(), record));
                self.charge.grow_regardless(item.bytes() - paid);
                *entry = Entry::Ready(item);
                return;
            }
        }
    }

    pub fn first(&self) -> Option<&Item> {
        if let Entry::Ready(item) = self.entries.front()? { Some(item) } else { None }
    }

    pub fn pop(&mut self) -> Option<Item> {
        let Entry::Ready(item) = self.entries.pop_front_if(|entry| matches!(entry, Entry::Ready(_)))? else {
            return None;
        };
        self.charge.shrink(item.bytes());
        Some(item)
    }

    /// Returns the mail that has not run.
    pub fn into_mail(self) -> impl Iterator<Item = Envelope> {
        self.entries.into_iter().filter_map(|entry| match entry {
            Entry::Ready(Item::Mail(envelope) | Item::Keyed(envelope, _)) | Entry::Unchecked { mail: envelope, .. } => {
                Some(envelope)
            }
            Entry::Ready(_) => None,
        })
    }

    /// Decides on an [`Item::Keyed`]. Returns the envelope for the guest, or else the answer for its sender.
    pub fn admit(
        &mut self,
        envelope: &Envelope,
        record: Outcome<Option<Record>>,
        journal: &mut Journal,
        limits: &Limits,
    ) -> Result<Envelope, Envelope> {
        let Envelope { kind, source, id, .. } = *envelope;
        let failure = |failure: Failure| Envelope::failure(source, envelope.ticket().call, &failure);
        let keyed = Keyed::decode(&envelope.body).map_err(failure)?;
        let (key, fingerprint) = (Vec::from(keyed.key), keyed.fingerprint(kind == Kind::Request));
        let Some(earlier) = record.transpose() else {
            journal
                .reserve(Usage::of_row(key.len()))
                .inspect_err(|_| _ = self.busy_keys.remove(&key))
                .map_err(failure)?;
            if kind == Kind::Request {
                self.open_calls.insert(envelope.ticket(), OpenCall { key, fingerprint, is_recorded: false });
                self.has_unrecorded = true;
            } else {
                journal.record(key.clone(), new_record(fingerprint, Some(0), limits));
                self.answered.push(key);
            }
            return Ok(Envelope::new(kind, source, id, keyed.inner.format, keyed.inner.body));
        };
        self.busy_keys.remove(&key);
        Err(match earlier {
            Err(cause) => failure(cause),
            Ok(earlier) if earlier.fingerprint != fingerprint => {
                failure(Status::INVALID.because("this idempotency key was used for another method or other arguments, or in another way than now"))
            }
            Ok(Record { status: None, .. }) => failure(Status::OUTCOME_UNKNOWN.because(
                "the outcome is unknown: the first call with this idempotency key began, and its actor ended before it answered",
            )),
            Ok(Record { status: Some(0), format, body, .. }) => Envelope::new(Kind::Reply, source, id, format, &body),
            Ok(Record { status: Some(status), body, .. }) => Envelope::new(Kind::Failure, source, id, status, &body),
        })
    }

    /// The guest cannot answer a request that was admitted.
    pub fn withdraw(&mut self, ticket: Ticket) {
        self.open_calls.remove(&ticket).inspect(|call| _ = self.busy_keys.remove(&call.key));
    }

    /// The guest has answered a request. If that had a key, the answer is stored with this turn.
    pub fn note_answer(&mut self, ticket: Ticket, answer: &Envelope, journal: &mut Journal, limits: &Limits) {
        let Some(OpenCall { key, fingerprint, is_recorded }) = self.open_calls.remove(&ticket) else { return };
        // A call that has not run leaves its key free for a corrected one.
        if answer.is_refusal() && !is_recorded {
            return self.answered.push(key);
        }
        let (status, format, body) = match answer.kind {
            _ if answer.body.len() > limits.entry_size.0 => {
                let cause = Failure::limit("entry_size", limits.entry_size);
                (
                    Status::OUTCOME_UNKNOWN.0,
                    0,
                    format!("the first call has run, and its answer was not kept: {cause}").into(),
                )
            }
            Kind::Reply => (0, answer.format, answer.body.to_vec()),
            _ => (answer.format, 0, answer.body.to_vec()),
        };
        journal.record(key.clone(), Record { format, body, ..new_record(fingerprint, Some(status), limits) });
        self.answered.push(key);
    }

    /// Call this just before the journal's turn ends. A call that goes on beyond it is recorded as begun, so that a repeat
    /// cannot do its first part again.
    pub fn end_turn(&mut self, journal: &mut Journal, limits: &Limits) {
        self.answered.drain(..).for_each(|key| _ = self.busy_keys.remove(&key));
        if std::mem::take(&mut self.has_unrecorded) {
            for call in self.open_calls.values_mut().filter(|call| !call.is_recorded) {
                call.is_recorded = true;
                journal.record(call.key.clone(), new_record(call.fingerprint, None, limits));
            }
        }
    }
}

fn new_record(fingerprint: i64, status: Option<u32>, limits: &Limits) -> Record {
    let expires = wall_time() + millis(limits.idempotency_window.0);
    Record { fingerprint, expires, status, format: 0, body: Vec::new() }
}
