//! Reads of an actor's ordered map. An actor sees its own writes at once, so those that the store has yet to see are laid
//! over each page that it gives.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use crate::actor::failure::{Outcome, Status};
use crate::store::{Page, Range};

const MAX_NAME_BYTES: usize = 1024;
const MAX_PAGE_ENTRIES: usize = 128;

/// The most bytes in a page of several entries.
const PAGE_BYTES: usize = 256 << 10;

pub fn check_name(name: &[u8]) -> Outcome {
    if name.len() > MAX_NAME_BYTES {
        return Err(Status::LIMIT.because(format!("the key of an entry has at most {MAX_NAME_BYTES} bytes")));
    }
    Ok(())
}

/// Makes a range of a guest's bounds. An empty `to` is above every name.
pub fn check_range(from: &[u8], to: &[u8], count: usize, is_descending: bool) -> Outcome<Range> {
    // A bound can be one byte longer than a name, to come right after it.
    [from, to].iter().try_for_each(|bound| check_name(bound.get(1..).unwrap_or_default()))?;
    let to = if to.is_empty() { vec![u8::MAX; MAX_NAME_BYTES + 1] } else { to.into() };
    Ok(Range { from: from.min(&to).into(), to, count: count.clamp(1, MAX_PAGE_ENTRIES), is_descending })
}

/// What has come of reading a page.
pub enum Scan {
    /// The reply to `storage.range` in `wit/`.
    Reply(Vec<u8>),
    /// All of the page has been removed since, so the store must be asked for this rest of the range.
    Continue(Range),
}

type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// The size of a reply with one entry, whose name and value have this many bytes.
pub fn reply_size(entry_bytes: usize) -> usize {
    1 + 8 + entry_bytes
}

/// `writes` has the older ones first. The reply has at most `max_bytes`, unless its one entry is larger.
pub fn overlay(mut range: Range, Page { entries, has_more }: Page, writes: [&Writes; 2], max_bytes: usize) -> Scan {
    // The page says nothing of the names beyond its last.
    let mut covered = (range.from.clone(), range.to.clone());
    if let Some((last, _)) = entries.last().filter(|_| has_more) {
        if range.is_descending {
            (covered.0, range.to) = (last.clone(), last.clone());
        } else {
            range.from = [last, &[0][..]].concat();
            covered.1 = range.from.clone();
        }
    }
    let mut merged: BTreeMap<&[u8], Option<&[u8]>> =
        entries.iter().map(|(name, value)| (&name[..], Some(&value[..]))).collect();
    for writes in writes {
        let within = writes.range::<[u8], _>((Included(&covered.0[..]), Excluded(&covered.1[..])));
        merged.extend(within.map(|(name, value)| (&name[..], value.as_deref())));
    }
    let mut present: Vec<_> = merged.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    if present.is_empty() && has_more {
        return Scan::Continue(range);
    } else if range.is_descending {
        present.reverse();
    }
    let mut reply = vec![u8::from(has_more)];
    for (count, (name, value)) in present.into_iter().enumerate() {
        let fits = reply.len() + 8 + name.len() + value.len() <= max_bytes.min(PAGE_BYTES);
        if count == range.count || (count > 0 && !fits) {
            reply[0] = 1;
            break;
        }
        for part in [name, value] {
            reply.extend((part.len() as u32).to_le_bytes());
            reply.extend(part);
        }
    }
    Scan::Reply(reply)
}

#[test]
fn a_scan_in_pages_sees_what_a_plain_map_with_the_same_writes_has() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut writes = || {
            (0..random.usize(..12))
                .map(|_| (vec![random.u8(..16)], random.bool().then(|| vec![random.u8(..)])))
                .collect()
        };
        let [stored, older, newer]: [Writes; 3] = [writes(), writes(), writes()];
        let present =
            |all: Writes| all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect::<Vec<_>>();
        let whole = check_range(&[random.u8(..8)], &[random.u8(..20)], random.usize(1..4), random.bool()).unwrap();
        let select = |mut entries: Vec<(Vec<u8>, Vec<u8>)>, range: &Range| {
            entries.retain(|(name, _)| (&range.from..&range.to).contains(&name));
            entries.sort_by_key(|(name, _)| if range.is_descending { !name[0] } else { name[0] });
            entries
        };
        let (mut range, mut seen) = (whole.clone(), Vec::new());
        loop {
            let mut entries = select(present(stored.clone()), &range);
            entries.truncate(range.count);
            match overlay(range.clone(), Page { has_more: entries.len() == range.count, entries }, [&older, &newer], 25)
            {
                Scan::Continue(rest) => range = rest,
                Scan::Reply(reply) => {
                    seen.extend(reply[1..].chunks(10).map(|entry| (vec![entry[4]], vec![entry[9]])));
                    match seen.last().filter(|_| reply[0] == 1) {
                        Some((last, _)) if range.is_descending => range.to = last.clone(),
                        Some((last, _)) => range.from = vec![last[0], 0],
                        None => break,
                    }
                }
            }
        }
        assert_eq!(seen, select(present(stored.into_iter().chain(older).chain(newer).collect()), &whole));
    }
}
