//! Released guests use the crate `postcard`, so that is the reference.

use std::collections::{BTreeMap, VecDeque};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest_derive::Arbitrary;
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::*;

#[derive(Arbitrary, Debug, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Arbitrary, Debug, PartialEq, Serialize, Deserialize)]
struct Blob(Vec<u8>);

#[derive(Arbitrary, Debug, PartialEq, Serialize, Deserialize)]
struct Pair(u8, i8);

#[derive(Arbitrary, Debug, PartialEq, Serialize, Deserialize)]
enum Value {
    Nothing,
    Unsigned(u16, u32, u64, u128, usize),
    Signed(i16, i32, i64, i128),
    Floats(#[proptest(strategy = "-1e30..1e30_f32")] f32, #[proptest(strategy = "-1e300..1e300")] f64),
    Text { letter: char, text: String, flag: bool },
    Bytes(Option<Blob>, Box<[u8]>, VecDeque<u8>, Vec<i8>, [u8; 5]),
    Buffer(#[serde(with = "serde_bytes")] Vec<u8>),
    Map(BTreeMap<u8, (Unit, Pair, ())>),
}

fn agree<T: DeserializeOwned + Serialize>(body: &[u8]) -> bool {
    let again = |(value, rest): (T, &[u8])| (postcard::to_allocvec(&value).unwrap(), rest.len());
    let theirs = postcard::take_from_bytes(body).ok().map(again);
    let short = read_short(body).map(|value| again((value, &[])));
    read(body).ok().map(again) == theirs && short == theirs.filter(|&(_, rest)| rest == 0)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_value_has_postcards_bytes(values in vec(any::<Value>(), 0..4)) {
        let (theirs, mut buffer) = (postcard::to_allocvec(&values).unwrap(), [0; SHORT_BYTES]);
        prop_assert_eq!(&append(Vec::new(), &values).unwrap(), &theirs);
        let short = write_short(&values, &mut buffer).map(|len| &buffer[..len]);
        prop_assert_eq!(short, if theirs.len() <= SHORT_BYTES { Ok(&theirs[..]) } else { Err(Fault::Full) });
        prop_assert_eq!(read(&theirs), Ok((values, &[][..])));
    }

    #[test]
    fn a_damaged_body_reads_as_postcard_reads_it(value: Value, at: usize, byte: u8, len: usize) {
        let mut body = append(Vec::new(), &value).unwrap();
        let whole = body.len();
        prop_assert!(agree::<Value>(&body[..len % whole]));
        body[at % whole] = byte;
        prop_assert!(agree::<Value>(&body));
    }
}

#[test]
fn a_number_that_is_too_large_for_its_type_is_refused() {
    for body in (0..20).flat_map(|len| (0..=255).map(move |last| [vec![0xff; len], vec![last, 0]].concat())) {
        assert!(agree::<u16>(&body) && agree::<i32>(&body) && agree::<u64>(&body) && agree::<i128>(&body), "{body:?}");
    }
}

#[test]
fn only_serdes_own_visitor_of_bytes_is_skipped() {
    struct Doubling;
    impl<'de> Visitor<'de> for Doubling {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("bytes")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<u8>, A::Error> {
            std::iter::from_fn(|| items.next_element().transpose()).map(|byte| byte.map(|byte: u8| 2 * byte)).collect()
        }
    }
    fn double<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        from.deserialize_seq(Doubling)
    }
    #[derive(Deserialize)]
    struct Doubled(#[serde(deserialize_with = "double")] Vec<u8>);
    assert_eq!(read::<Doubled>(&[2, 3, 4]).unwrap().0.0, [6, 8]);

    // Serde's visitor would allocate a mebibyte first, and then grow.
    let long = vec![7_u8; (1 << 20) + 1];
    let (Blob(bytes), _) = read(&append(Vec::new(), &long).unwrap()).unwrap();
    assert!(bytes == long && bytes.capacity() == long.len());
}
