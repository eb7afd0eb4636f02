//! Parses replies from bytes, with no I/O. `redis-protocol` parses the items. It would parse a list recursively, and
//! start over whenever more bytes arrive, so lists are assembled here.

use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;

use super::Value;
use crate::database::{Session, VALUE_BYTES};
use crate::{Error, ErrorKind, Result};

const DEEPEST: usize = 32;

#[derive(Default)]
pub(super) struct Reader {
    /// The incomplete lists, outermost first, each with its expected length.
    open: Vec<(usize, Vec<Value>)>,
    /// The size of the answer so far, as counted against the limit.
    pub weight: usize,
}

enum Item {
    List(usize),
    Whole(Value),
}

fn malformed() -> Error {
    Error::new(ErrorKind::Invalid, "the answer is not in Redis's protocol")
}

impl Reader {
    /// Consumes items from the front of `bytes`, up to the end of one reply. `most` is the limit on `weight`.
    pub(super) fn read(&mut self, bytes: &mut &[u8], most: usize) -> Result<Option<Value>> {
        loop {
            let next = item(bytes)?;
            let weight = self.weight + next.as_ref().map_or(bytes.len(), |&(_, len)| len + VALUE_BYTES);
            if weight > most {
                return Err(Session::too_large(most));
            }
            let Some((item, len)) = next else { return Ok(None) };
            (self.weight, *bytes) = (weight, &bytes[len..]);
            match item {
                Item::List(_) if self.open.len() == DEEPEST => {
                    return Err(Error::new(ErrorKind::Limit, format!("the answer has lists more than {DEEPEST} deep")));
                }
                Item::List(len) => self.open.push((len, Vec::new())),
                Item::Whole(value) => {
                    if let Some(reply) = self.add(value) {
                        return Ok(Some(reply));
                    }
                }
            }
        }
    }

    /// Adds an item, and returns the reply if the item completes it.
    fn add(&mut self, mut value: Value) -> Option<Value> {
        while let Some((_, items)) = self.open.last_mut() {
            items.push(value);
            value = Value::Array(self.open.pop_if(|(len, items)| items.len() == *len)?.1);
        }
        Some(value)
    }
}

fn item(bytes: &[u8]) -> Result<Option<(Item, usize)>> {
    if let [b'*', rest @ ..] = bytes {
        let Some(end) = rest.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
        let item = match str::from_utf8(&rest[..end]).ok().and_then(|line| line.strip_suffix('\r')) {
            Some("-1") => Item::Whole(Value::Nil),
            Some("0") => Item::Whole(Value::Array(Vec::new())),
            count => Item::List(count.and_then(|count| count.parse().ok()).ok_or_else(malformed)?),
        };
        return Ok(Some((item, end + 2)));
    }
    // An error can quote the command's own bytes, and the crate takes only UTF-8.
    if let [b'-', rest @ ..] = bytes {
        let error = |end| (Item::Whole(Value::Error(String::from_utf8_lossy(&rest[..end]).into())), end + 3);
        return Ok(rest.windows(2).position(|pair| pair == b"\r\n").map(error));
    }
    let Some((frame, len)) = decode(bytes).map_err(|_| malformed())? else { return Ok(None) };
    let value = match frame {
        OwnedFrame::SimpleString(word) => Value::Status(String::from_utf8_lossy(&word).into()),
        OwnedFrame::Integer(number) => Value::Integer(number),
        OwnedFrame::BulkString(bytes) => Value::Bytes(bytes),
        OwnedFrame::Null => Value::Nil,
        OwnedFrame::Error(_) | OwnedFrame::Array(_) => return Err(malformed()),
    };
    Ok(Some((Item::Whole(value), len)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_reads_the_same_wherever_it_is_cut() {
        use Value::*;
        let bytes = b"*4\r\n*2\r\n:-7\r\n*1\r\n$4\r\na\r\nb\r\n*0\r\n*-1\r\n-ERR \xff\r\n+NEXT\r\n";
        let inner = Array(vec![Integer(-7), Array(vec![Bytes(b"a\r\nb".into())])]);
        let whole = Array(vec![inner, Array(vec![]), Nil, Error("ERR \u{fffd}".into())]);
        for cut in 0..bytes.len() - 7 {
            let (mut reader, mut first) = (Reader::default(), &bytes[..cut]);
            assert_eq!(reader.read(&mut first, 1000), Ok(None));
            let mut rest = &bytes[cut - first.len()..];
            assert_eq!((reader.read(&mut rest, 1000), rest), (Ok(Some(whole.clone())), &b"+NEXT\r\n"[..]));
        }
    }

    #[test]
    fn a_server_cannot_use_up_the_stack_or_the_memory() {
        let kind = |bytes: String| Reader::default().read(&mut bytes.as_bytes(), 10_000).unwrap_err().kind();
        assert_eq!(kind("*1\r\n".repeat(40)), ErrorKind::Limit);
        assert_eq!(kind(format!("*999999999\r\n{}", ":1\r\n".repeat(1000))), ErrorKind::Limit);
        assert_eq!(kind(format!("$999999999\r\n{}", "x".repeat(10_001))), ErrorKind::Limit);
        assert_eq!(kind("HTTP/1.1 400 Bad Request\r\n".into()), ErrorKind::Invalid);
    }
}
