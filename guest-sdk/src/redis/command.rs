//! Commands. Each word travels with its length, so nothing in it can be taken for another.

use redis_protocol::resp2::encode::encode_borrowed;
use redis_protocol::resp2::types::BorrowedFrame;
use serde::{Deserialize, Serialize};

use crate::database::for_tuples;

/// One or more words of a command: text, bytes or a number, or a tuple, list or option of those.
pub trait Words {
    /// Adds them to a command.
    fn add_to(&self, command: &mut Vec<Vec<u8>>);
}

macro_rules! words {
    ($($ty:ty),* => |$value:ident| $bytes:expr) => {$(
        impl Words for $ty {
            fn add_to(&self, command: &mut Vec<Vec<u8>>) {
                let $value = self;
                command.push($bytes.into());
            }
        }
    )*};
}

words!(str, String => |text| text.as_bytes());
words!([u8], Vec<u8> => |bytes| bytes.to_vec());
words!(i16, i32, i64, isize, u16, u32, u64, usize, f32, f64 => |number| number.to_string());

impl<const N: usize> Words for [u8; N] {
    fn add_to(&self, command: &mut Vec<Vec<u8>>) {
        command.push(self.into());
    }
}

impl<T: Words + ?Sized> Words for &T {
    fn add_to(&self, command: &mut Vec<Vec<u8>>) {
        T::add_to(self, command);
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $ty:ty,)*) => {$(
        impl<T: Words, $($generics)*> Words for $ty {
            fn add_to(&self, command: &mut Vec<Vec<u8>>) {
                self.iter().for_each(|words| words.add_to(command));
            }
        }
    )*};
}

lists! { [] [T], [] Vec<T>, [] Option<T>, [const N: usize] [T; N], }

macro_rules! tuple {
    ($($part:ident)*) => {
        impl<$($part: Words),*> Words for ($($part,)*) {
            #[allow(non_snake_case)]
            fn add_to(&self, command: &mut Vec<Vec<u8>>) {
                let ($($part,)*) = self;
                $($part.add_to(command);)*
            }
        }
    };
}

for_tuples!(tuple);

/// Commands that go out together. Between `MULTI` and `EXEC`, they are a transaction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pipeline(Vec<Vec<Vec<u8>>>);

impl Pipeline {
    /// One with no commands.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a command.
    pub fn then(mut self, command: impl Words) -> Self {
        self.push(command);
        self
    }

    /// The same, in place.
    pub fn push(&mut self, command: impl Words) {
        let mut words = Vec::new();
        command.add_to(&mut words);
        self.0.push(words);
    }

    /// The words of each command.
    pub fn commands(&self) -> &[Vec<Vec<u8>>] {
        &self.0
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for command in &self.0 {
            let words: Vec<_> = command.iter().map(|word| BorrowedFrame::BulkString(word)).collect();
            let (frame, start) = (BorrowedFrame::Array(&words), bytes.len());
            bytes.resize(start + frame.encode_len(false), 0);
            encode_borrowed(&mut bytes[start..], &frame, false).expect("it has the room that it asked for");
        }
        bytes
    }
}
