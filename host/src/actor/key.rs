//! The name of a durable actor, `MODULE/KEY`, and the shard that it belongs to.

use std::fmt;
use std::sync::Arc;

use super::failure::{Outcome, Status};
use super::{methods, name, scope};

pub const MAX_KEY_BYTES: usize = 256;

/// The longest `MODULE/KEY`, and so the longest name of any kind.
pub const MAX_NAME_BYTES: usize = scope::MAX_PREFIX_BYTES + name::MAX_BYTES + 1 + MAX_KEY_BYTES;

/// One of the 256 parts of a module's keys. A shard has one owner at a time, and one epoch in the store.
pub type Shard = u8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    name: Arc<str>,
    /// Where the first slash is.
    slash: usize,
    shard: Shard,
}

impl Key {
    /// `module` is a qualified name, with no slash in it.
    pub fn new(module: &str, key: &str) -> Outcome<Self> {
        if key.len() > MAX_KEY_BYTES {
            let module = scope::local(module);
            return Err(Status::INVALID.because(format!("a key of {module} has at most {MAX_KEY_BYTES} bytes")));
        }
        // Stores depend on this function: its epochs fence the keys that it gives them.
        let shard = methods::hash(key).to_le_bytes().into_iter().fold(0, |shard, byte| shard ^ byte);
        Ok(Self { name: [module, "/", key].concat().into(), slash: module.len(), shard })
    }

    /// `MODULE/KEY`
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn module(&self) -> &str {
        &self.name[..self.slash]
    }

    /// What follows the module.
    pub fn text(&self) -> &str {
        &self.name[self.slash + 1..]
    }

    pub fn shard(&self) -> Shard {
        self.shard
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(scope::local(&self.name))
    }
}

#[test]
fn keys_spread_evenly_over_the_shards_and_never_change_theirs() {
    let shard = |key: &str| Key::new("any", key).unwrap().shard();
    let mut counts = [0; 256];
    (0..25_600).for_each(|number| counts[usize::from(shard(&number.to_string()))] += 1);
    assert!(counts.iter().all(|count| (50..=150).contains(count)), "{counts:?}");
    assert_eq!([shard(""), shard("alice"), shard("a/b")], [225, 177, 222]);
}
