//! A crowd of actors that compute.

use waspnest_sdk::prelude::*;
use waspnest_sdk::time::Instant;

struct Busy;

#[protocol]
trait Load {
    /// Spawns `count` actors, and then has each compute for `busy_us` after every pause of `pause_ms`.
    async fn start(&self, count: u32, busy_us: u64, pause_ms: u64) -> Result<()>;
    async fn work(&self, busy_us: u64, pause_ms: u64);
}

#[actor(Load)]
impl Actor for Busy {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self)
    }
}

impl Load for Busy {
    async fn start(&self, count: u32, busy_us: u64, pause_ms: u64) -> Result<()> {
        let mut crowd = Vec::new();
        for _ in 0..count {
            crowd.push(LoadRef::spawn("busy", ()).await?);
        }
        crowd.iter().try_for_each(|member| member.work(busy_us, pause_ms).try_send())
    }

    async fn work(&self, busy_us: u64, pause_ms: u64) {
        task::spawn(async move {
            loop {
                sleep(Duration::from_millis(pause_ms)).await;
                let began = Instant::now();
                while began.elapsed() < Duration::from_micros(busy_us) {}
            }
        });
    }
}
