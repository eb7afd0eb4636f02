//! Commands. Each word is sent with its length, so its contents cannot be mistaken for another word.

use redis_protocol::resp2::encode::encode_borrowed;
use redis_protocol::resp2::types::BorrowedFrame;
use serde::{Deserialize, Serialize};

use crate::database::for_tuples;
use crate::{Error, ErrorKind, Result};

/// One or more words of a command: text, bytes or a number, or a tuple, list or option of those.
pub trait Words {
    /// Appends these words to `command`.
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
pub struct Pipeline(
    /// The commands in wire format, so that they take no more memory in a pool than in the call's body.
    pub(super) Vec<u8>,
);

/// The first two words of a command, which say what it does. A missing word is empty.
#[derive(Debug, PartialEq)]
pub struct Head<'a>([&'a [u8]; 2]);

impl Head<'_> {
    /// Whether the command starts with `words`, which are separated by a space.
    pub fn is(&self, words: &str) -> bool {
        words.split(' ').zip(self.0).all(|(word, found)| found.eq_ignore_ascii_case(word.as_bytes()))
    }
}

impl Pipeline {
    /// Creates an empty pipeline.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a command.
    pub fn then(mut self, command: impl Words) -> Self {
        self.push(command);
        self
    }

    /// Adds a command in place.
    pub fn push(&mut self, command: impl Words) {
        let mut words = Vec::new();
        command.add_to(&mut words);
        let words: Vec<_> = words.iter().map(|word| BorrowedFrame::BulkString(word)).collect();
        let (frame, start) = (BorrowedFrame::Array(&words), self.0.len());
        self.0.resize(start + frame.encode_len(false), 0);
        encode_borrowed(&mut self.0[start..], &frame, false).expect("it has the room that it asked for");
    }

    /// About how much memory the pipeline takes. Pools use this.
    #[doc(hidden)]
    pub fn weight(&self) -> usize {
        self.0.capacity()
    }

    /// The head of each command. Pools use this, and their callers may have sent any bytes. The iterator ends after an
    /// error.
    #[doc(hidden)]
    pub fn heads(&self) -> impl Iterator<Item = Result<Head<'_>>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let head = (!rest.is_empty()).then(|| take_command(&mut rest))?;
            Some(head.ok_or_else(|| {
                rest = &[];
                Error::new(ErrorKind::Invalid, "a command has at least one word")
            }))
        })
    }
}

fn take_command<'a>(bytes: &mut &'a [u8]) -> Option<Head<'a>> {
    let mut head = Head([&[]; 2]);
    for at in 0..take_count(bytes, b'*').filter(|&count| count > 0)? {
        let len = take_count(bytes, b'$')?;
        let (word, rest) = bytes.split_at_checked(len)?;
        *bytes = rest.strip_prefix(b"\r\n")?;
        head.0.get_mut(at).into_iter().for_each(|place| *place = word);
    }
    Some(head)
}

/// Parses a count. Accepts only what Redis reads the same way: digits, with no leading zero.
fn take_count(bytes: &mut &[u8], mark: u8) -> Option<usize> {
    let rest = bytes.strip_prefix(&[mark])?;
    let (digits, rest) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_digit())?);
    *bytes = rest.strip_prefix(b"\r\n").filter(|_| !matches!(digits, [b'0', _, ..]))?;
    str::from_utf8(digits).ok()?.parse().ok()
}

#[test]
fn only_whole_commands_are_read_from_a_pipeline() {
    let pipeline = Pipeline::new().then("PING").then(("SET", "", "\r\n*1\r\n"));
    assert_eq!(pipeline.heads().collect::<Vec<_>>(), [Ok(Head([b"PING", b""])), Ok(Head([b"SET", b""]))]);
    for bytes in
        ["SELECT 1\r\n", "*0\r\n", "*2\r\n$1\r\na\r\n", "*1\r\n$1\r\nab\r\n", "*1\r\n$01\r\na\r\n", "*1\r\n$9\r\n"]
    {
        assert!(matches!(Pipeline(bytes.into()).heads().collect::<Vec<_>>()[..], [Err(_)]), "{bytes:?}");
    }
}
