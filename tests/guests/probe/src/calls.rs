//! Calls, and the ways in which they end.

use std::collections::BTreeMap;

use futures_util::future::{Either, join_all, select};
use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;
use waspnest_sdk::{Call, Target};

use crate::{Probe, outcome};

#[protocol]
pub trait Calls {
    async fn note(&mut self, text: String);
    async fn notes(&self) -> Vec<String>;
    async fn caller(&self) -> Address;
    /// Yields, and then gives the tenant of its caller.
    async fn tenant(this: This<Self>) -> Result<String>;
    async fn ask_tenant(&self, service: CallsRef) -> Result<String>;
    async fn note_tenant(&mut self);
    async fn send_tenant(&self, service: CallsRef) -> Result<()>;
    async fn defer(&mut self, reply: Reply<u64>);
    async fn deferred(&self) -> usize;
    async fn release(&mut self, value: u64);
    async fn drop_deferred(&mut self);
    /// Holds all mail until the gate is released.
    async fn wait_alone(&mut self, gate: CallsRef) -> Result<u64>;
    /// Makes `count` calls to `defer` at once.
    async fn wait(this: This<Self>, gate: CallsRef, count: u32, ms: u64) -> Vec<String>;
    /// Waits at the gate, and then calls `other`, all alone.
    async fn call_alone(&mut self, gate: Option<CallsRef>, other: CallsRef, ms: u64) -> String;
    async fn call_self(this: This<Self>) -> String;
    /// Says which gate is released first.
    async fn race(this: This<Self>, left: CallsRef, right: CallsRef) -> Result<String>;
    /// Has `via` write a note to `to`, so a reference travels in a message.
    async fn introduce(&self, via: CallsRef, to: CallsRef) -> Result<()>;
    async fn greet(&self, to: CallsRef) -> Result<()>;
    async fn call_with_other_types(&self, to: Target) -> String;
    async fn call_raw(&self, to: Target, len: usize) -> Result<usize>;
    async fn bulk(&self, len: usize) -> String;
    async fn swallow(&self, medley: Medley);
    /// Sends `swallow` a value with something of each type in it.
    async fn feed(&self, to: CallsRef) -> Result<()>;
    async fn depth(&self, nest: Nest) -> usize;
    /// Calls `depth` with a value of this many levels.
    async fn nest(&self, to: Target, levels: usize) -> Result<usize>;
}

#[derive(Serialize, Deserialize)]
pub struct Nest(Option<Box<Nest>>);

type Medley = (String, Vec<(u64, Option<Target>)>, BTreeMap<i32, Vec<u8>>, Nest, char, f64);

/// The same method, with a type of the same name that is written without recursion.
mod flat {
    use serde::ser::{Serialize, SerializeTuple, Serializer};
    use waspnest_sdk::prelude::*;

    /// It is read as the recursive type, which gives it the same shape.
    #[derive(serde::Deserialize)]
    #[serde(from = "super::Nest")]
    pub struct Nest(pub usize);

    impl From<super::Nest> for Nest {
        fn from(nest: super::Nest) -> Self {
            Self(std::iter::successors(nest.0.as_ref(), |inner| inner.0.as_ref()).count())
        }
    }

    impl Serialize for Nest {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            let mut levels = to.serialize_tuple(self.0 + 1)?;
            (0..=self.0).try_for_each(|level| levels.serialize_element(&(level < self.0)))?;
            levels.end()
        }
    }

    #[protocol]
    pub trait Deep {
        async fn depth(&self, nest: Nest) -> usize;
    }
}

#[protocol]
trait Changed {
    async fn release(&mut self, value: i64);
}

impl Calls for Probe {
    async fn swallow(&self, _: Medley) {}

    async fn feed(&self, to: CallsRef) -> Result<()> {
        let list = vec![(1 << 40, Some("name".into())), (7, Some(waspnest_sdk::me().into()))];
        to.swallow(("text".into(), list, [(-1, vec![1; 9])].into(), Nest(Some(Box::new(Nest(None)))), 'é', 0.5))
            .send()
            .await
    }

    async fn depth(&self, nest: Nest) -> usize {
        std::iter::successors(nest.0.as_ref(), |inner| inner.0.as_ref()).count()
    }

    async fn nest(&self, to: Target, levels: usize) -> Result<usize> {
        flat::DeepRef::at(to).depth(flat::Nest(levels)).await
    }

    async fn tenant(_: This<Self>) -> Result<String> {
        task::yield_now().await;
        waspnest_sdk::sender_tenant()
    }

    async fn ask_tenant(&self, service: CallsRef) -> Result<String> {
        service.tenant().await
    }

    async fn note_tenant(&mut self) {
        self.notes.extend(waspnest_sdk::sender_tenant());
    }

    async fn send_tenant(&self, service: CallsRef) -> Result<()> {
        service.note_tenant().send().await
    }

    async fn note(&mut self, text: String) {
        self.notes.push(text);
    }

    async fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    async fn caller(&self) -> Address {
        waspnest_sdk::sender()
    }

    async fn defer(&mut self, reply: Reply<u64>) {
        self.deferred.push(reply);
    }

    async fn deferred(&self) -> usize {
        self.deferred.len()
    }

    async fn release(&mut self, value: u64) {
        self.deferred.drain(..).for_each(|reply| reply.send(value));
    }

    async fn drop_deferred(&mut self) {
        self.deferred.clear();
    }

    async fn wait_alone(&mut self, gate: CallsRef) -> Result<u64> {
        gate.defer().await
    }

    async fn wait(_: This<Self>, gate: CallsRef, count: u32, ms: u64) -> Vec<String> {
        let results = join_all((0..count).map(|_| gate.defer().timeout(Duration::from_millis(ms)))).await;
        results
            .into_iter()
            .map(|result| result.as_ref().map_or_else(|_| outcome(result.clone()), u64::to_string))
            .collect()
    }

    async fn call_alone(&mut self, gate: Option<CallsRef>, other: CallsRef, ms: u64) -> String {
        if let Some(gate) = gate {
            _ = gate.defer().await;
        }
        outcome(other.notes().timeout(Duration::from_millis(ms)).await)
    }

    async fn call_self(_: This<Self>) -> String {
        outcome(CallsRef::at(waspnest_sdk::me()).notes().await)
    }

    async fn race(_: This<Self>, left: CallsRef, right: CallsRef) -> Result<String> {
        Ok(match select(left.defer(), right.defer()).await {
            Either::Left((value, _)) => format!("left {}", value?),
            Either::Right((value, _)) => format!("right {}", value?),
        })
    }

    async fn introduce(&self, via: CallsRef, to: CallsRef) -> Result<()> {
        via.greet(to).await
    }

    async fn greet(&self, to: CallsRef) -> Result<()> {
        to.note(format!("hello from {}", waspnest_sdk::me())).await
    }

    async fn call_with_other_types(&self, to: Target) -> String {
        outcome(ChangedRef::at(to).release(-1).await)
    }

    async fn call_raw(&self, to: Target, len: usize) -> Result<usize> {
        let body: Vec<u8> = (0..len).map(|index| index as u8).collect();
        let answer = Call::raw(to, body.clone()).await?;
        if answer == body { Ok(len) } else { Err("other bytes came back".into()) }
    }

    async fn bulk(&self, len: usize) -> String {
        "x".repeat(len)
    }
}
