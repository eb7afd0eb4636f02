//! Many messages.

use futures_util::future::try_join_all;
use waspnest_sdk::prelude::*;
use waspnest_sdk::time::Instant;

use crate::calls::CallsRef;
use crate::{Probe, outcome};

#[protocol]
pub trait Traffic {
    /// Panics unless this is the sender's next number.
    async fn number(&mut self, number: u64);
    /// How many numbers have come from each sender.
    async fn streams(&self) -> Vec<u64>;
    async fn stream(&self, to: TrafficRef, count: u64) -> Result<()>;
    /// The same, with pauses of up to 3 ms.
    async fn trickle(&self, to: TrafficRef, count: u64) -> Result<()>;
    /// The same, until a send fails. Says how many went, and what went wrong.
    async fn send_until_refused(&self, to: TrafficRef) -> (u64, String);
    /// Has that many children stream at once.
    async fn fan_in(&self, to: TrafficRef, senders: u32, count: u64) -> Result<()>;
    /// Sends notes without waiting until that fails. Says how many went, and what went wrong.
    async fn flood(&self, to: CallsRef, len: usize) -> (u64, String);
    async fn note_within(&self, to: CallsRef, text: String, ms: u64) -> String;
    /// Sends `obey` with each word.
    async fn tell(&self, to: TrafficRef, words: Vec<String>) -> Result<()>;
    /// Naps, works, sends to itself, kills itself or panics if the word says so, and then notes it.
    async fn obey(&mut self, word: String) -> Result<()>;
    /// Sends itself back, for ever.
    async fn bounce(&mut self, back: TrafficRef) -> Result<()>;
}

impl Traffic for Probe {
    async fn number(&mut self, number: u64) {
        let count = self.streams.entry(waspnest_sdk::sender()).or_default();
        assert_eq!(number, *count, "lost, doubled or out of order");
        *count += 1;
    }

    async fn streams(&self) -> Vec<u64> {
        self.streams.values().copied().collect()
    }

    async fn stream(&self, to: TrafficRef, count: u64) -> Result<()> {
        for number in 0..count {
            to.number(number).send().await?;
        }
        Ok(())
    }

    async fn trickle(&self, to: TrafficRef, count: u64) -> Result<()> {
        for number in 0..count {
            sleep(Duration::from_millis(number % 4)).await;
            to.number(number).send().await?;
        }
        Ok(())
    }

    async fn send_until_refused(&self, to: TrafficRef) -> (u64, String) {
        let mut sent = 0;
        loop {
            match to.number(sent).send().await {
                Ok(()) => sent += 1,
                error => return (sent, outcome(error)),
            }
        }
    }

    async fn fan_in(&self, to: TrafficRef, senders: u32, count: u64) -> Result<()> {
        let senders = try_join_all((0..senders).map(|_| TrafficRef::spawn("probe", None::<()>))).await?;
        try_join_all(senders.iter().map(|sender| sender.stream(to.clone(), count))).await.map(drop)
    }

    async fn flood(&self, to: CallsRef, len: usize) -> (u64, String) {
        let mut sent = 0;
        loop {
            match to.note("x".repeat(len)).try_send() {
                Ok(()) => sent += 1,
                error => return (sent, outcome(error)),
            }
        }
    }

    async fn note_within(&self, to: CallsRef, text: String, ms: u64) -> String {
        outcome(to.note(text).timeout(Duration::from_millis(ms)).send().await)
    }

    async fn tell(&self, to: TrafficRef, words: Vec<String>) -> Result<()> {
        words.into_iter().try_for_each(|word| to.obey(word).try_send())
    }

    async fn obey(&mut self, word: String) -> Result<()> {
        let began = Instant::now();
        match word.as_str() {
            "nap" => sleep(Duration::from_millis(1)).await,
            "work" => while began.elapsed() < Duration::from_millis(50) {},
            "kill" => TrafficRef::at(waspnest_sdk::me()).kill()?,
            "again" => TrafficRef::at(waspnest_sdk::me()).obey("once".into()).try_send()?,
            "panic" => panic!("as told"),
            _ => {}
        }
        self.notes.push(word);
        Ok(())
    }

    async fn bounce(&mut self, back: TrafficRef) -> Result<()> {
        self.ticks += 1;
        back.bounce(TrafficRef::at(waspnest_sdk::me())).send().await
    }
}
