//! A caller, a callee, or a link in a ring.

use bench_protocol::{FinishRef, Peer, PeerRef};
use waspnest_sdk::prelude::*;
use waspnest_sdk::time::Instant;

struct Worker {
    ring: Option<(PeerRef, FinishRef)>,
}

#[actor(Peer)]
impl Actor for Worker {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self { ring: None })
    }
}

/// Returns how many of the answers were right.
async fn echoes(other: PeerRef, n: u64) -> Result<u64> {
    let mut right = 0;
    for number in 0..n {
        let bytes = u128::from(number).to_le_bytes();
        right += u64::from(other.echo(bytes).await? == bytes);
    }
    Ok(right)
}

impl Peer for Worker {
    async fn echo(&self, bytes: [u8; 16]) -> [u8; 16] {
        bytes
    }

    async fn call(&self, other: PeerRef, n: u64) -> Result<u64> {
        echoes(other, n).await
    }

    async fn call_beside(_: This<Self>, other: PeerRef, n: u64) -> Result<u64> {
        echoes(other, n).await
    }

    async fn time(&self, other: PeerRef, n: u32) -> Result<[Duration; 3]> {
        let mut times = Vec::new();
        for _ in 0..n.max(1) {
            let began = Instant::now();
            other.echo([0; 16]).await?;
            times.push(began.elapsed());
        }
        times.sort_unstable();
        Ok([500, 990, 999].map(|thousandths| times[(times.len() as u64 * thousandths / 1000) as usize]))
    }

    async fn link(&mut self, next: PeerRef, finish: FinishRef) {
        self.ring = Some((next, finish));
    }

    async fn pass(&self, hops: u64) -> Result<()> {
        let (next, finish) = self.ring.as_ref().ok_or("this peer is in no ring")?;
        match hops {
            0 => finish.arrive().send().await,
            _ => next.pass(hops - 1).send().await,
        }
    }
}
