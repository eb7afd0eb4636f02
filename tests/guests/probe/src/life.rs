//! Births, deaths, names and what the system supplies.

use waspnest_sdk::prelude::*;
use waspnest_sdk::{Target, cluster, files, names, system};

use crate::calls::CallsRef;
use crate::{Plan, Probe, outcome, spin_if};

#[protocol]
pub trait Life {
    async fn spawn_child(
        this: This<Self>,
        module: String,
        name: String,
        plan: Option<Plan>,
        detached: bool,
    ) -> Result<Target>;
    async fn spawn_on(this: This<Self>, node: Address, module: String, name: String, detached: bool) -> Result<Target>;
    async fn nodes(&self) -> Vec<Address>;
    async fn node_of(&self, actor: Address) -> Option<Address>;
    async fn spawn_within(this: This<Self>, plan: Plan, ms: u64) -> String;
    /// Spawns until that fails, and says how many started and what went wrong.
    async fn spawn_many(this: This<Self>, module: String, most: u32) -> (u32, String);
    /// Spawns a child and kills it, `count` times.
    async fn churn(this: This<Self>, count: u32) -> Result<()>;
    async fn kill_other(&self, whom: Target) -> String;
    async fn stop_other(&self, whom: Target) -> String;
    async fn signal_other(&self, whom: Target, number: u32) -> String;
    async fn exit(&mut self) -> String;
    async fn give_up(&mut self, cause: String);
    async fn panic(&mut self, text: String);
    async fn spin(&mut self);
    async fn keep(&mut self, bytes: usize) -> usize;
    /// Keeps this many pieces of that size.
    async fn scatter(&mut self, pieces: usize, bytes: usize);
    async fn drop_kept(&mut self);
    /// Waits at the gate, if there is one, and then takes the name.
    async fn register(&self, name: String, gate: Option<CallsRef>) -> String;
    async fn unregister(&self, name: String) -> String;
    /// The loss of the name goes to the notes.
    async fn note_loss(&self, name: String);
    async fn end_if_lost(&self, name: String) -> String;
    async fn lookup(&self, name: String) -> Result<Address>;
    async fn log(&self, text: String, times: u32);
    async fn variable(&self, name: String) -> Result<String>;
    async fn random(&self) -> u64;
    /// Returns the length of a file, and its last line.
    async fn read(&self, path: String) -> Result<(usize, String)>;
}

impl Life for Probe {
    async fn spawn_child(
        _: This<Self>,
        module: String,
        name: String,
        plan: Option<Plan>,
        detached: bool,
    ) -> Result<Target> {
        let spawn = Target::spawn(&module, plan).name(name);
        if detached { spawn.detached().await } else { spawn.await }
    }

    async fn spawn_on(_: This<Self>, node: Address, module: String, name: String, detached: bool) -> Result<Target> {
        let spawn = Target::spawn(&module, None::<()>).name(name).on(node);
        if detached { spawn.detached().await } else { spawn.await }
    }

    async fn nodes(&self) -> Vec<Address> {
        cluster::nodes()
    }

    async fn node_of(&self, actor: Address) -> Option<Address> {
        cluster::node_of(actor)
    }

    async fn spawn_within(_: This<Self>, plan: Plan, ms: u64) -> String {
        outcome(Target::spawn("probe", Some(plan)).timeout(Duration::from_millis(ms)).await)
    }

    async fn spawn_many(_: This<Self>, module: String, most: u32) -> (u32, String) {
        for started in 0..most {
            if let error @ Err(_) = Target::spawn(&module, None::<()>).await {
                return (started, outcome(error));
            }
        }
        (most, "ok".into())
    }

    async fn churn(_: This<Self>, count: u32) -> Result<()> {
        for _ in 0..count {
            Target::spawn("counter", None::<()>).await?.kill()?;
        }
        Ok(())
    }

    async fn kill_other(&self, whom: Target) -> String {
        outcome(whom.kill())
    }

    async fn stop_other(&self, whom: Target) -> String {
        outcome(whom.stop())
    }

    async fn signal_other(&self, whom: Target, number: u32) -> String {
        outcome(whom.signal(number))
    }

    async fn exit(&mut self) -> String {
        waspnest_sdk::exit();
        "bye".into()
    }

    async fn give_up(&mut self, cause: String) {
        waspnest_sdk::fail(cause);
    }

    async fn panic(&mut self, text: String) {
        explode(&text);
    }

    async fn spin(&mut self) {
        spin_if(true);
    }

    async fn keep(&mut self, bytes: usize) -> usize {
        self.kept.push(vec![1; bytes]);
        self.kept.iter().flatten().map(|&byte| usize::from(byte)).sum()
    }

    async fn scatter(&mut self, pieces: usize, bytes: usize) {
        self.kept.extend(std::iter::repeat_n(vec![1; bytes], pieces));
    }

    async fn drop_kept(&mut self) {
        self.kept = Vec::new();
    }

    async fn register(&self, name: String, gate: Option<CallsRef>) -> String {
        if let Some(gate) = gate {
            _ = gate.defer().await;
        }
        outcome(names::register(&name).await)
    }

    async fn unregister(&self, name: String) -> String {
        outcome(names::unregister(&name))
    }

    async fn note_loss(&self, name: String) {
        task::spawn(async move {
            let cause = outcome::<()>(Err(names::lost(&name).await));
            Self::this().with(|probe| probe.notes.push(format!("lost {name}: {cause}"))).await;
        });
    }

    async fn end_if_lost(&self, name: String) -> String {
        outcome(names::end_if_lost(&name))
    }

    async fn lookup(&self, name: String) -> Result<Address> {
        names::lookup(&name).await
    }

    async fn log(&self, text: String, times: u32) {
        (0..times).for_each(|_| info!("{text}"));
    }

    async fn variable(&self, name: String) -> Result<String> {
        system::variable(&name)
    }

    async fn read(&self, path: String) -> Result<(usize, String)> {
        let bytes = files::read(&path).await.map_err(|error| outcome::<()>(Err(error)))?;
        Ok((bytes.len(), String::from_utf8_lossy(&bytes).lines().last().unwrap_or_default().into()))
    }

    async fn random(&self) -> u64 {
        system::random()
    }
}

#[inline(never)]
fn explode(text: &str) {
    panic!("{text}");
}
