//! A row of short messages in one entry into the guest, which saves a third of what each costs.
//! `handle-batch` in `wit/actor.wit` has the layout.

use wasmtime::{AsContextMut, TypedFunc};

use super::host::Host;
use super::instance::{Guest, Instance, function};
use super::memory::View;
use crate::actor::envelope::{Body, Envelope, Kind};
use crate::actor::failure::Exit;

const HEAD: usize = 8;
const RECORD: usize = 48;
const RECORDS: usize = 32;
const BYTES: usize = HEAD + RECORDS * RECORD;

pub(super) type HandleBatch = TypedFunc<u32, ()>;

/// The room for the messages.
pub struct Records<'a>(&'a mut [[u8; RECORD]]);

impl Records<'_> {
    /// Writes envelopes until one is not a short message, and returns how many.
    #[inline]
    pub fn fill<'a>(self, envelopes: impl Iterator<Item = &'a Envelope>) -> usize {
        let write = |(record, envelope): (&mut [u8; RECORD], &Envelope)| {
            let Envelope { kind: Kind::Message, source, format, body: Body::Inline { len, bytes }, .. } = envelope
            else {
                return None;
            };
            let (head, body) = record.split_at_mut(16);
            head.copy_from_slice(
                [source.0, u64::from(*format) | u64::from(*len) << 32].map(u64::to_le_bytes).as_flattened(),
            );
            body.copy_from_slice(bytes.0.as_flattened());
            Some(())
        };
        self.0.iter_mut().zip(envelopes).map_while(write).count()
    }
}

impl<H: Host> Instance<H> {
    /// Offers the guest what `fill` writes. Returns how many messages it has begun, also if it has ended.
    pub fn handle_batch(&mut self, fill: impl FnOnce(Records<'_>) -> usize) -> (usize, Result<(), Exit>) {
        let Some(export) = self.module.exports.handle_batch else { return (0, Ok(())) };
        let mut count = 0;
        let result = self.enter(|this| {
            let start = this.store.data().batch.map_or_else(|| this.allocate(BYTES), Ok)?;
            let mut memory = View(this.memory.data_mut(&mut this.store));
            let (head, records) = memory.room(start, BYTES)?.split_at_mut(HEAD);
            count = fill(Records(records.as_chunks_mut().0));
            head.copy_from_slice(&((count as u64) << 32).to_le_bytes());
            this.store.data_mut().batch = Some(start);
            let find = || Box::new(function(&mut this.store, this.instance, &export));
            if count == 0 { Ok(()) } else { this.handle_batch.get_or_insert_with(find).call(&mut this.store, start) }
        });
        let begun =
            buffer(&mut self.store).and_then(|bytes| bytes.first_chunk().copied()).map_or(0, u32::from_le_bytes);
        ((begun as usize).min(count), result)
    }
}

fn buffer<H: Host>(store: &mut impl AsContextMut<Data = Guest<H>>) -> Option<&mut [u8]> {
    let store = store.as_context_mut();
    let (memory, start) = store.data().memory.zip(store.data().batch)?;
    memory.data_mut(store).get_mut(start as usize..start as usize + BYTES)
}

/// Ends any batch after the message that it is at. So each message still has the whole time budget.
pub(super) fn cut_short<H: Host>(store: &mut impl AsContextMut<Data = Guest<H>>) {
    if let Some(bytes) = buffer(store) {
        bytes[HEAD / 2..HEAD].fill(0);
    }
}

/// A snapshot need not keep messages that are past.
pub(super) fn wipe<H: Host>(store: &mut impl AsContextMut<Data = Guest<H>>) {
    if let Some(bytes) = buffer(store) {
        bytes.fill(0);
    }
}
