//! The part of a durable actor's data that stays in the store until it is asked for.

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key::{self, Key};
use crate::abi::{self, raw};
use crate::operation::Operation;
use crate::saving::{self, Form};
use crate::{Error, Result};

/// An ordered map of this actor's, for what grows, such as a history. The whole state is written whenever it changes, and
/// of a map only the entries that do.
///
/// Writes take effect at once, and are committed with the turn. Values are stored with the names of their fields.
///
/// ```no_run
/// # use waspnest_sdk::durable::Map;
/// const LINES: Map<u64, String> = Map::new("lines");
///
/// # async fn example() -> waspnest_sdk::Result<()> {
/// LINES.insert(&7, &"hello".into())?;
/// let newest_first = LINES.last(.., 100).await?;
/// # Ok(()) }
/// ```
pub struct Map<K, V> {
    name: &'static str,
    entry: PhantomData<fn(K, V)>,
}

impl<K: Key, V: Serialize + DeserializeOwned> Map<K, V> {
    /// The map of this name. Each actor has its own, which is empty at first.
    pub const fn new(name: &'static str) -> Self {
        Self { name, entry: PhantomData }
    }

    /// Sets an entry.
    pub fn insert(&self, key: &K, value: &V) -> Result<()> {
        let (key, value) = (self.bytes_of(key), saving::write(Vec::new(), value).map_err(|fault| self.fault(fault))?);
        abi::check(raw::put(key.as_ptr(), key.len(), value.as_ptr(), value.len()))
    }

    /// Removes an entry, if it is there.
    pub fn remove(&self, key: &K) -> Result<()> {
        let key = self.bytes_of(key);
        abi::check(raw::remove(key.as_ptr(), key.len()))
    }

    /// Reads one entry.
    pub async fn get(&self, key: &K) -> Result<Option<V>> {
        Ok(self.first((Bound::Included(key), Bound::Included(key)), 1).await?.pop().map(|(_, value)| value))
    }

    /// Reads the `count` entries of a range that have the lowest keys, lowest first.
    pub async fn first(&self, range: impl RangeBounds<K>, count: usize) -> Result<Vec<(K, V)>> {
        self.read(range, count, false).await
    }

    /// Reads the `count` entries of a range that have the highest keys, highest first.
    pub async fn last(&self, range: impl RangeBounds<K>, count: usize) -> Result<Vec<(K, V)>> {
        self.read(range, count, true).await
    }

    async fn read(&self, range: impl RangeBounds<K>, count: usize, is_descending: bool) -> Result<Vec<(K, V)>> {
        let (prefix, after) = (self.prefix(), |key: &[u8]| [key, &[0]].concat());
        let mut low = match range.start_bound() {
            Bound::Included(key) => self.bytes_of(key),
            Bound::Excluded(key) => after(&self.bytes_of(key)),
            Bound::Unbounded => prefix.clone(),
        };
        let mut high = match range.end_bound() {
            Bound::Included(key) => after(&self.bytes_of(key)),
            Bound::Excluded(key) => self.bytes_of(key),
            // The prefix ends in a zero.
            Bound::Unbounded => [&prefix[..prefix.len() - 1], &[1]].concat(),
        };
        let mut entries = Vec::new();
        while entries.len() < count {
            let (most, options) = (count - entries.len(), is_descending.into());
            let ask = |tag| {
                raw::range(low.as_ptr(), low.len(), high.as_ptr(), high.len(), most, options, tag, abi::DEFAULT_TIMEOUT)
            };
            let page = Operation::start(ask)?.await?.body;
            let Some((&has_more, mut rest)) = page.split_first() else { break };
            while let Some((key, value)) = take_part(&mut rest).zip(take_part(&mut rest)) {
                entries.push(self.decode(&key[prefix.len()..], value)?);
                if rest.is_empty() && is_descending {
                    high = key.into();
                } else if rest.is_empty() {
                    low = after(key);
                }
            }
            if has_more == 0 {
                break;
            }
        }
        Ok(entries)
    }

    fn decode(&self, mut key: &[u8], value: &[u8]) -> Result<(K, V)> {
        let key = K::read(&mut key)
            .filter(|_| key.is_empty())
            .ok_or_else(|| self.fault("a stored key is of another type"))?;
        Ok((key, saving::read(value, Form::Current).map_err(|fault| self.fault(fault))?))
    }

    fn prefix(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        key::write_bytes(self.name.as_bytes(), &mut bytes);
        bytes
    }

    fn bytes_of(&self, key: &K) -> Vec<u8> {
        let mut bytes = self.prefix();
        key.write(&mut bytes);
        bytes
    }

    fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::failed(format_args!("in the map `{}`: {cause}", self.name))
    }
}

/// Takes a length, and that many bytes.
fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..len as usize)
}
