//! An actor's state, for an operator to read.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use cbor4ii::core::Value;
use cbor4ii::core::dec::Decode;
use cbor4ii::core::utils::SliceReader;

use super::operator::Operator;
use crate::actor::address::{Address, Target};
use crate::actor::envelope::Ticket;
use crate::runtime::{Goal, Runtime, UpgradeOrder};
use crate::store::{self, Access, Store};

/// The tags of CBOR for integers beyond 64 bits.
const BIG_UNSIGNED: u64 = 2;
const BIG_NEGATIVE: u64 = 3;

pub enum ActorState {
    /// What a durable actor has last committed.
    Stored(Vec<u8>),
    /// What an upgradable actor would give to new code.
    Saved(Vec<u8>),
}

/// Opens a connection of its own to the node's store, so that the writer waits for no command.
pub fn open_store(runtime: &Runtime) -> Result<Store> {
    Store::open(&runtime.keys.location()?, Access::Beside)
}

/// This activates no durable actor. An upgradable one has `timeout` for its handlers to end.
pub fn state(operator: Operator, whom: Target<'_>, timeout: Duration) -> Result<ActorState> {
    let (runtime, delivery) = (operator.runtime, operator.runtime.delivery());
    if let Target::Address(_) = whom {
        operator.check_is_here(whom)?;
    }
    let name = match whom {
        Target::Name(name) => Some(name.into()),
        Target::Address(address) => runtime.registry().read(address, |actor| actor.names().first().cloned()).flatten(),
    };
    if let Some(key) = name.map(|name| delivery.router.key(&name)).transpose()?.flatten() {
        let state = store::state(&mut open_store(runtime)?, &key).context("cannot read the store")?;
        return state
            .map(|state| ActorState::Stored(state.bytes))
            .with_context(|| format!("{key} has no stored state"));
    }
    operator.tenant.check_is_running().and_then(|()| operator.check_is_here(whom))?;
    let (address, has_save) = delivery.read_here(whom, |actor| (actor.address, actor.role.code().has_save()))?;
    ensure!(has_save, "{whom} is neither durable nor upgradable, so only its own code can read its state");
    let (state, _) =
        save(runtime, address, Goal::Show, timeout).with_context(|| format!("cannot read the state of {whom}"))?;
    Ok(ActorState::Saved(state))
}

/// Has an upgradable actor save its state. Also returns the ticket of the order.
pub(super) fn save(
    runtime: &'static Runtime,
    address: Address,
    goal: Goal,
    timeout: Duration,
) -> Result<(Vec<u8>, Ticket)> {
    let (operator, waiter) = (Operator::new(runtime), runtime.delivery().waiters.add());
    runtime.upgrades.place(runtime, address, UpgradeOrder { goal, ticket: waiter.ticket })?;
    let answer = operator.wait(&waiter, timeout).or_else(|| {
        let is_withdrawn = runtime.upgrades.withdraw(runtime, address, waiter.ticket);
        if is_withdrawn { None } else { operator.wait(&waiter, timeout) }
    });
    let late = || format!("its handlers did not end within {}: see --timeout", humantime::format_duration(timeout));
    Ok((answer.with_context(late)??.body.to_vec(), waiter.ticket))
}

impl ActorState {
    pub fn into_bytes(self) -> Vec<u8> {
        let (Self::Stored(bytes) | Self::Saved(bytes)) = self;
        bytes
    }

    /// This works for the SDK's form of a state, which is CBOR, and for a stored state that is JSON.
    pub fn to_json(&self) -> Result<String> {
        let cbor = match self {
            Self::Stored(bytes) => match serde_json::from_slice::<&serde_json::value::RawValue>(bytes) {
                // One digit is also a small negative number in CBOR.
                Ok(json) if bytes.starts_with(b"{") || bytes.starts_with(b"[") => return Ok(json.to_string()),
                _ => Some(&bytes[..]),
            },
            // The SDK's first version has the ids of the sockets first.
            Self::Saved(bytes) => match bytes.split_first() {
                Some((1, rest)) => postcard::take_from_bytes::<Vec<u64>>(rest).ok().map(|(_, state)| state),
                Some((2, state)) => Some(state),
                _ => None,
            },
        };
        let value = cbor.and_then(|cbor| Value::decode(&mut SliceReader::new(cbor)).ok());
        let mut json = String::new();
        let written = value
            .ok_or_else(|| anyhow!("it is not CBOR, or is nested too deeply"))
            .and_then(|value| write(&value, &mut json));
        written.map(|()| json).context("cannot show the state as JSON, which --raw does not need")
    }
}

/// Writes a value as serde would have written it in JSON.
fn write(value: &Value, json: &mut String) -> Result<()> {
    match value {
        Value::Null => json.push_str("null"),
        Value::Bool(value) => write!(json, "{value}")?,
        Value::Integer(number) => write!(json, "{number}")?,
        Value::Float(number) => json.push_str(&serde_json::to_string(number)?),
        Value::Bytes(bytes) => json.push_str(&serde_json::to_string(bytes)?),
        Value::Text(text) => json.push_str(&serde_json::to_string(text)?),
        Value::Array(items) => write_each(items, ['[', ']'], json, write)?,
        Value::Map(pairs) => write_each(pairs, ['{', '}'], json, |(key, value), json| {
            let mut name = String::new();
            write(key, &mut name)?;
            // Quoting a key that has such keys in it would double its size at each level.
            ensure!(name.len() < 1 << 20, "a key of a map is too long");
            write!(json, "{}:", if name.starts_with('"') { name } else { serde_json::to_string(&name)? })?;
            write(value, json)
        })?,
        Value::Tag(tag, inner) => match (*tag, &**inner) {
            (BIG_UNSIGNED | BIG_NEGATIVE, Value::Bytes(bytes)) if bytes.len() <= 16 => {
                let number = bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
                if *tag == BIG_UNSIGNED {
                    write!(json, "{number}")?
                } else {
                    write!(json, "-{}", number.saturating_add(1))?
                }
            }
            _ => write(inner, json)?,
        },
        _ => bail!("it has a value that JSON lacks"),
    }
    ensure!(json.len() < 256 << 20, "it is too large");
    Ok(())
}

fn write_each<T>(
    items: &[T],
    [open, close]: [char; 2],
    json: &mut String,
    write: impl Fn(&T, &mut String) -> Result<()>,
) -> Result<()> {
    json.push(open);
    for (index, item) in items.iter().enumerate() {
        json.push_str(if index == 0 { "" } else { "," });
        write(item, json)?;
    }
    json.push(close);
    Ok(())
}

#[test]
fn a_state_shows_as_serde_would_write_it_in_json() {
    let json = |hex: &str| ActorState::Stored(hex::decode(hex).unwrap()).to_json().unwrap();
    assert_eq!(json("bf616101616282f6f7ff"), r#"{"a":1,"b":[null,null]}"#);
    assert_eq!(json("a201f582010243010203"), r#"{"1":true,"[1,2]":[1,2,3]}"#);
    assert_eq!(
        json("83c249010000000000000000c349010000000000000000d99859f6"),
        "[18446744073709551616,-18446744073709551617,null]"
    );
    assert_eq!(json("8230fb3fb999999999999a"), "[-17,0.1]");
    assert_eq!(json(&hex::encode(r#"{"a": 1}"#)), r#"{"a": 1}"#);
    assert!(ActorState::Stored(vec![0x82, 1]).to_json().is_err());
}
