//! Bodies: postcard between actors, JSON from the CLI and the manifest. Any bytes are safe to read.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::abi::format;
use crate::{Error, ErrorKind, Result, nesting};

/// A body up to this size is written to a buffer that cannot grow, which is several times faster. A
/// larger one is written again from its start.
const USUAL_BYTES: usize = 64;

#[cold]
fn bad(cause: &dyn std::fmt::Display) -> Error {
    let text = cause.to_string();
    // The position is in JSON that the user never saw.
    let end = text.rfind(" at line 1 column").unwrap_or(text.len());
    Error::new(ErrorKind::BadArguments, &text[..end])
}

/// Lends the encoded `value` to `send`.
#[inline(always)]
pub fn encode<T: Serialize>(format: u32, value: &T, send: impl FnOnce(&[u8])) -> Result<()> {
    let (mut buffer, long) = ([0; USUAL_BYTES], &mut None);
    let short = if format == format::JSON { None } else { postcard::to_slice(value, &mut buffer).ok() };
    send(match short {
        Some(body) => body,
        None => long.insert(encode_long(format, value)?),
    });
    Ok(())
}

#[inline(never)]
fn encode_long<T: Serialize>(format: u32, value: &T) -> Result<Vec<u8>> {
    match format {
        format::JSON => serde_json::to_vec(value).map_err(|error| bad(&error)),
        _ => append(Vec::new(), value),
    }
}

#[inline(always)]
pub fn encode_request<T: Serialize>(method: u64, args: &T) -> Result<Vec<u8>> {
    let mut body = Vec::from([0; USUAL_BYTES]);
    let (head, rest) = body.split_at_mut(size_of::<u64>());
    head.copy_from_slice(&method.to_le_bytes());
    let written = postcard::to_slice(args, rest).map(|args| args.len());
    body.truncate(size_of::<u64>() + written.as_ref().unwrap_or(&0));
    if written.is_ok() { Ok(body) } else { append(body, args) }
}

#[inline(never)]
pub fn append<T: Serialize>(body: Vec<u8>, value: &T) -> Result<Vec<u8>> {
    postcard::to_extend(value, body).map_err(|error| bad(&error))
}

#[inline(always)]
pub fn decode<T: DeserializeOwned>(format: u32, body: &[u8]) -> Result<T> {
    if format == format::JSON { decode_json(body) } else { decode_binary(format, body) }
}

#[inline(never)]
fn decode_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| bad(&error))
}

#[inline(always)]
pub fn decode_binary<T: DeserializeOwned>(format: u32, body: &[u8]) -> Result<T> {
    if format != format::BINARY {
        return Err(bad(&"the body is not in the SDK's format"));
    }
    let decoded =
        if body.len() <= USUAL_BYTES { postcard::take_from_bytes(body) } else { nesting::take_from_bytes(body) };
    match decoded {
        Ok((value, [])) => Ok(value),
        Ok(_) => Err(bad(&"the body is longer than its type")),
        Err(nesting::TOO_DEEP) => Err(bad(&"the value is nested too deeply for the stack")),
        Err(error) => Err(bad(&error)),
    }
}

/// Reads the arguments of `init`. In JSON they are a list: none stands for `()` or `None`, one for
/// itself, and several for a tuple.
pub fn decode_args<T: DeserializeOwned>(format: u32, body: &[u8]) -> Result<T> {
    if format != format::JSON {
        return decode_binary(format, body);
    }
    match decode::<Vec<IgnoredAny>>(format, body)?.len() {
        0 => decode(format, b"null").map_err(|_| bad(&"it needs arguments, and got none")),
        1 => decode(format, body).map(|(only,)| only),
        _ => decode(format, body),
    }
}

/// How a request names its method.
pub enum Method {
    Hash(u64),
    Name(String),
}

/// Splits a message or request into its method and its arguments.
#[inline(always)]
pub fn split(format: u32, body: &[u8]) -> Result<(Method, &[u8])> {
    match (format, body.split_first_chunk()) {
        (format::BINARY, Some((hash, args))) => Ok((Method::Hash(u64::from_le_bytes(*hash)), args)),
        (format::JSON, _) => split_json(body),
        _ => Err(bad(&"this actor takes a method and its arguments, not raw bytes")),
    }
}

#[inline(never)]
fn split_json(body: &[u8]) -> Result<(Method, &[u8])> {
    #[derive(Deserialize)]
    struct Json<'a> {
        method: String,
        #[serde(borrow)]
        args: &'a RawValue,
    }
    let Json { method, args } = serde_json::from_slice(body).map_err(|error| bad(&error))?;
    Ok((Method::Name(method), args.get().as_bytes()))
}
