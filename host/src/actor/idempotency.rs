//! The body of a message or request that carries an idempotency key: `keyed` among the formats of `wit/`.

use sha2::{Digest, Sha256};

use super::envelope::{Payload, format};
use super::failure::{Outcome, Status};

pub struct Keyed<'a> {
    pub key: &'a [u8],
    pub inner: Payload<'a>,
}

fn bad_key<T>() -> Outcome<T> {
    Err(Status::INVALID.because("an idempotency key has 1 to 255 bytes"))
}

impl<'a> Keyed<'a> {
    pub fn encode(&self) -> Outcome<Vec<u8>> {
        let Ok(len @ 1..) = u8::try_from(self.key.len()) else { return bad_key() };
        Ok([&[len], self.key, &self.inner.format.to_le_bytes(), self.inner.body].concat())
    }

    pub fn decode(body: &'a [u8]) -> Outcome<Self> {
        let split = || {
            let (&len, rest) = body.split_first().filter(|&(&len, _)| len > 0)?;
            let (key, rest) = rest.split_at_checked(len.into())?;
            let (format, body) = rest.split_first_chunk()?;
            Some(Self { key, inner: Payload { format: u32::from_le_bytes(*format), body } })
        };
        split().map_or_else(bad_key, Ok)
    }

    /// Tells a repeat from another use of the same key. Stores keep it, so it can never change.
    ///
    /// The shape is left out, so that a caller can repeat a call after a move to another SDK. A stored reply has its
    /// shape, which the caller checks.
    pub fn fingerprint(&self, is_request: bool) -> i64 {
        let inner = self.inner.without_shape();
        let hasher = Sha256::new().chain_update([u8::from(is_request)]).chain_update(inner.format.to_le_bytes());
        let compact = (inner.format == format::JSON).then(|| without_spaces(inner.body));
        let digest = hasher.chain_update(compact.as_deref().unwrap_or(inner.body)).finalize();
        digest.first_chunk().copied().map_or(0, i64::from_le_bytes)
    }
}

/// Drops the white space between the tokens of JSON.
fn without_spaces(json: &[u8]) -> Vec<u8> {
    let (mut is_in_text, mut is_escaped) = (false, false);
    let is_kept = |&byte: &u8| {
        is_in_text ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_in_text || !byte.is_ascii_whitespace()
    };
    json.iter().copied().filter(is_kept).collect()
}

#[test]
fn only_the_spaces_within_text_tell_two_calls_apart() {
    assert_eq!(without_spaces(br#"[ "a \" b\\" , 1, "c d" ]"#), br#"["a \" b\\",1,"c d"]"#);
}

#[test]
fn a_keyed_body_reads_back_and_no_part_of_its_head_does() {
    let body = Keyed { key: b"k1", inner: Payload { format: 7, body: b"" } }.encode().unwrap();
    let Keyed { key, inner } = Keyed::decode(&body).unwrap();
    assert_eq!((key, inner.format, inner.body), (&b"k1"[..], 7, &b""[..]));
    assert!((0..body.len()).all(|len| Keyed::decode(&body[..len]).is_err()));
    assert!([0, 256].iter().all(|&len| Keyed { key: &vec![b'k'; len], inner }.encode().is_err()));
}
