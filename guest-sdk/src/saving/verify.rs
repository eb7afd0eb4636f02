//! Reads a state, writes it again, and compares what the [`Audit`] has met in each.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::audit::{Audit, Rename, Stray};
use super::reader::Reader;
use super::{Form, write};

/// Whether reading `bytes` as a `T` gives another value than the one that wrote them. Bytes that cannot be read at all
/// have not changed: the reader reports that.
pub fn changes_when_read<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    let Some((again, before)) = rewrite::<T>(bytes, &[]).filter(|(again, _)| again != bytes) else { return false };
    let Some((_, after)) = read::<T>(&again, &[]) else { return true };
    drop(again);
    let is_lost = |stray: &Stray| {
        let has_effect = |experiment: &Audit| experiment.sum_of(stray) != after.sum_of(stray);
        after.sum_of(stray) != Some(stray.sum) && is_renamed_field::<T>(bytes, &[], stray, &before, &has_effect)
    };
    after.guesses != before.guesses || before.strays.iter().any(is_lost)
}

/// Tells a field that is read under another name from one that the user has said to skip. It reads `stray` as each field of
/// its struct in turn, and asks whether that has an effect on what is written. The stray's own fields may be renamed too,
/// so those with values that `known` lacks get the same treatment.
fn is_renamed_field<T: Serialize + DeserializeOwned>(
    bytes: &[u8],
    renames: &[Rename],
    stray: &Stray,
    known: &Audit,
    has_effect: &dyn Fn(&Audit) -> bool,
) -> bool {
    stray.fields.iter().any(|&field| {
        let renames = [renames, &[(stray.name.clone(), field)]].concat();
        let Some((again, met)) = rewrite::<T>(bytes, &renames) else { return false };
        let is_tried = |inner: &Stray| renames.iter().any(|(name, _)| *name == inner.name);
        let mut inner = met.strays.iter().filter(|inner| known.sum_of(inner) != Some(inner.sum) && !is_tried(inner));
        read::<T>(&again, &[]).is_some_and(|(_, audit)| has_effect(&audit))
            || inner.any(|inner| is_renamed_field::<T>(bytes, &renames, inner, &met, has_effect))
    })
}

fn read<T: DeserializeOwned>(bytes: &[u8], renames: &[Rename]) -> Option<(T, Audit)> {
    let mut reader = Reader::new(bytes, Form::Current, Some(Audit::new(renames.into())));
    T::deserialize(&mut reader).ok().zip(reader.audit)
}

fn rewrite<T: Serialize + DeserializeOwned>(bytes: &[u8], renames: &[Rename]) -> Option<(Vec<u8>, Audit)> {
    let (value, audit) = read::<T>(bytes, renames)?;
    Some((write(Vec::new(), &value).ok()?, audit))
}
