//! Finds out whether serde reads a state as another value than the one that wrote it.
//!
//! That can happen only where serde must guess: when it takes the first variant of an `untagged` enum that fits, or makes up
//! a field that is missing. So an audit compares just those parts of a state with what the value that was read writes in
//! their place. Other parts may differ on purpose, as when a type writes the time that has elapsed.

use super::Fault;
use super::cbor::{Token, Tokens};

pub type Fields = &'static [&'static str];

/// For an experiment: the name of a stray, and the field to read it as.
pub type Rename = (String, &'static str);

/// A field that a struct writes and does not read. Either the user has said to skip it, or it is read under another name.
pub struct Stray {
    pub name: String,
    /// The fields that the struct does read.
    pub fields: Fields,
    /// The sum of the hashes of its values.
    pub sum: u64,
}

/// What one reading of a state has met.
pub struct Audit {
    /// The sum of the hashes of the items that serde has had to guess at, and of the names of fields and variants.
    pub guesses: u64,
    pub strays: Vec<Stray>,
    /// How many bytes were left after the last item that has been noted. All before that is accounted for.
    covered: usize,
    renames: Vec<Rename>,
    /// The name to show in place of the next key.
    pub next_key: Option<&'static str>,
}

impl Audit {
    pub fn new(renames: Vec<Rename>) -> Self {
        Self { guesses: 0, strays: Vec::new(), covered: usize::MAX, renames, next_key: None }
    }

    /// Notes the item that `rest` starts with, unless it is part of one that has been noted.
    #[inline(never)]
    pub fn note_guess(&mut self, mut rest: Tokens<'_>) -> Result<(), Fault> {
        if rest.0.len() <= self.covered {
            self.guesses = self.guesses.wrapping_add(rest.skip()?);
            self.covered = rest.0.len();
        }
        Ok(())
    }

    /// Looks at the key that `rest` starts with, in a struct that reads these fields.
    #[inline(never)]
    pub fn note_key(&mut self, mut rest: Tokens<'_>, fields: Fields) -> Result<(), Fault> {
        let Token::Text(name) = rest.next()? else { return Ok(()) };
        if fields.contains(&&*name) {
            return Ok(());
        }
        let renamed = self.renames.iter().find(|(stray, field)| *stray == name && fields.contains(field));
        self.next_key = renamed.map(|&(_, field)| field);
        let hash = rest.skip()?;
        self.covered = self.covered.min(rest.0.len());
        match self.strays.iter_mut().find(|stray| stray.name == name && stray.fields == fields) {
            Some(stray) => stray.sum = stray.sum.wrapping_add(hash),
            None => self.strays.push(Stray { name: name.into(), fields, sum: hash }),
        }
        Ok(())
    }

    /// The sum of the values that this reading has met of that field.
    pub fn sum_of(&self, Stray { name, fields, .. }: &Stray) -> Option<u64> {
        self.strays.iter().find(|own| own.name == *name && own.fields == *fields).map(|own| own.sum)
    }
}
