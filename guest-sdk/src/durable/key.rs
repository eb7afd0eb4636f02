//! The keys of a [`Map`](super::Map), as bytes whose order is that of the keys. Stores have these bytes, so they never change.

/// What a [`Map`](super::Map) can be ordered by: integers, text, bytes, and pairs and triples of those.
///
/// Integers are stored at 64 bits, so a key can later change to a wider type of the same sign.
pub trait Key: Sealed {}

impl<T: Sealed> Key for T {}

/// No key's bytes are the start of another's, so keys can follow each other.
pub trait Sealed: Sized {
    fn write(&self, bytes: &mut Vec<u8>);
    fn read(bytes: &mut &[u8]) -> Option<Self>;
}

macro_rules! integers {
    ($wide:ty: $($narrow:ty)*) => {$(
        impl Sealed for $narrow {
            /// Flipping the sign puts negative numbers first.
            fn write(&self, bytes: &mut Vec<u8>) {
                bytes.extend((<$wide>::from(*self) ^ <$wide>::MIN).to_be_bytes());
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let wide = <$wide>::from_be_bytes(bytes.split_off(..8)?.try_into().ok()?);
                Self::try_from(wide ^ <$wide>::MIN).ok()
            }
        }
    )*};
}

integers!(u64: u8 u16 u32 u64);
integers!(i64: i8 i16 i32 i64);

/// Two zeros end the bytes, and a zero among them is followed by 255.
pub fn write_bytes(content: &[u8], bytes: &mut Vec<u8>) {
    for &byte in content {
        bytes.extend(if byte == 0 { &[0, 255] } else { std::slice::from_ref(&byte) });
    }
    bytes.extend([0, 0]);
}

impl Sealed for Vec<u8> {
    fn write(&self, bytes: &mut Vec<u8>) {
        write_bytes(self, bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut content = Self::new();
        loop {
            match *bytes.split_off_first()? {
                0 if *bytes.split_off_first()? == 0 => return Some(content),
                byte => content.push(byte),
            }
        }
    }
}

impl Sealed for String {
    fn write(&self, bytes: &mut Vec<u8>) {
        write_bytes(self.as_bytes(), bytes);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Self::from_utf8(Sealed::read(bytes)?).ok()
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Key),*> Sealed for ($($part,)*) {
            fn write(&self, bytes: &mut Vec<u8>) {
                $(self.$index.write(bytes);)*
            }

            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(bytes)?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2));

#[test]
fn keys_read_back_and_their_bytes_have_their_order() {
    let texts = ["", "\0", "\0\0", "\0a", "a", "a\0", "ab", "é"].map(String::from);
    let keys: Vec<_> =
        texts.iter().flat_map(|text| [i64::MIN, -1, 0, 255, 256, i64::MAX].map(|n| (text.clone(), n))).collect();
    let write = |key: &(String, i64)| {
        let mut bytes = Vec::new();
        key.write(&mut bytes);
        assert_eq!(Sealed::read(&mut &bytes[..]).as_ref(), Some(key));
        bytes
    };
    assert!(keys.is_sorted() && keys.iter().map(write).collect::<Vec<_>>().is_sorted_by(|a, b| a < b));
    assert_eq!(write(&("a\0".into(), -1)), [97, 0, 255, 0, 0, 127, 255, 255, 255, 255, 255, 255, 255]);
}
