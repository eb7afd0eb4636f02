//! Watching and supervising.

use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;
use waspnest_sdk::{Restart, Supervisor, Target};

use crate::{Plan, Probe, outcome};

#[derive(Serialize, Deserialize)]
pub struct Child {
    name: String,
    restart: String,
    plan: Option<Plan>,
}

#[protocol]
pub trait Care {
    /// The death goes to the notes.
    async fn keep_watch(&self, whom: Target);
    /// Ends a watch whose notice is on its way, and then another that is not.
    async fn watch_briefly(&self, dead: Target, living: Target);
    async fn watch_alone(&self, whom: Target) -> String;
    async fn hoard_watches(&self) -> (usize, String);
    async fn supervise(&self, all: bool, restarts: u32, backoff_ms: u64, children: Vec<Child>) -> Result<()>;
}

impl Care for Probe {
    async fn keep_watch(&self, whom: Target) {
        let watch = whom.watch();
        task::spawn(async {
            let death = watch.await.unwrap();
            Self::this().with(|probe| probe.notes.push(format!("{:?} {death}", death.address))).await;
        });
    }

    async fn watch_briefly(&self, dead: Target, living: Target) {
        drop((dead.watch(), living.watch()));
    }

    async fn watch_alone(&self, whom: Target) -> String {
        outcome(whom.watch().await)
    }

    async fn hoard_watches(&self) -> (usize, String) {
        let mut watches = Vec::new();
        loop {
            let mut watch = Target::at(waspnest_sdk::me()).watch();
            match (&mut watch).await {
                Err(error) if error.kind() == ErrorKind::Deadlock => watches.push(watch),
                other => return (watches.len(), outcome(other)),
            }
        }
    }

    async fn supervise(&self, all: bool, restarts: u32, backoff_ms: u64, children: Vec<Child>) -> Result<()> {
        let supervisor = if all { Supervisor::one_for_all() } else { Supervisor::one_for_one() };
        let hour = Duration::from_secs(3600);
        supervisor.restarts(restarts, hour).backoff(Duration::from_millis(backoff_ms), hour).install()?;
        for Child { name, restart, plan } in children {
            let restart = match &*restart {
                "always" => Restart::Always,
                "never" => Restart::Never,
                _ => Restart::OnFailure,
            };
            Target::spawn("probe", plan).name(name).restart(restart).await?;
        }
        Ok(())
    }
}
