//! Checks a message from the CLI against its receiver's methods. A message has no reply to carry a
//! refusal, so a typo must be caught before it is sent. A call gains an error that names the argument.

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;

use crate::actor::methods::{self, JsonMessage};

/// A longer type is not checked, which bounds the depth of [`may_be`].
const TYPE_BYTES: usize = 128;

/// Checks a JSON message. Any message passes if the module does not describe its methods.
pub fn check(description: &str, message: &[u8]) -> Result<()> {
    let methods = methods::read(description);
    if methods.is_empty() {
        return Ok(());
    }
    let JsonMessage { method: name, args } = serde_json::from_slice(message).context("the message is malformed")?;
    let args: Vec<&RawValue> = serde_json::from_str(args.get()).context("the message is malformed")?;
    let Some(method) = methods.iter().find(|method| method.name == name) else {
        let known: Vec<_> = methods.iter().map(|method| method.name.as_str()).collect();
        bail!("no method {name}; the methods are: {}", known.join(", "));
    };
    let wrong = format!("wrong arguments for {method}");
    ensure!(args.len() == method.args.len(), "{wrong}: it got {}", args.len());
    for (arg, (name, kind)) in args.iter().zip(&method.args) {
        ensure!(kind.len() > TYPE_BYTES || may_be(kind, arg.get()), "{wrong}: {name} cannot be {:.200}", arg.get());
    }
    Ok(())
}

/// Whether `json` may be a value of the type `kind`. Only the guest can judge its own types, so any value passes for
/// those.
fn may_be(kind: &str, json: &str) -> bool {
    let inside = |wrapper: &str| kind.strip_prefix(wrapper)?.strip_suffix('>');
    if let Some(kind) = inside("Option<") {
        return json == "null" || may_be(kind, json);
    }
    if let Some(kind) = inside("Vec<") {
        return serde_json::from_str::<Vec<&RawValue>>(json)
            .is_ok_and(|items| items.iter().all(|item| may_be(kind, item.get())));
    }
    macro_rules! reads_as {
        ($($known:ident)*) => {
            match kind {
                $(stringify!($known) => serde_json::from_str::<$known>(json).is_ok(),)*
                "usize" => may_be("u32", json),
                "isize" => may_be("i32", json),
                _ => true,
            }
        };
    }
    reads_as!(bool char String u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 f32 f64)
}
