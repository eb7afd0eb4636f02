//! The workloads of `docs/performance.md`, on the ordinary SDK.

use bench_protocol::{BranchRef, CounterRef, Finish, FinishRef, Order, PeerRef, ShopRef};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use waspnest_sdk::cluster;
use waspnest_sdk::prelude::*;
use waspnest_sdk::time::Instant;

/// How many counters `populate` and `verify` work on concurrently.
const AT_ONCE: usize = 16;

#[protocol]
pub trait Bench {
    /// One actor calls another `n` times in sequence.
    async fn calls(&mut self, n: u64) -> Result<Run>;
    /// That many pairs do so at once.
    async fn pairs(&mut self, pairs: u32, n: u64) -> Result<Run>;
    /// The same, with each callee on another node of the cluster, and that many such sequences within each pair.
    async fn remote(&mut self, pairs: u32, sequences: u32, n: u64) -> Result<Run>;
    /// Times `n` calls of one pair among `pairs`: the 50th, 99th and 99.9th percentile, in seconds.
    async fn latency(&mut self, pairs: u32, n: u32) -> Result<[f64; 3]>;
    /// Tokens, evenly spread over a ring of actors, each make `hops` hops.
    async fn ring(&mut self, actors: u32, tokens: u32, hops: u64, reply: Reply<Run>);
    /// Spawns an actor and calls it once, `n` times in sequence. All stay alive.
    async fn spawn(&mut self, n: u64) -> Result<Run>;
    /// Sends `n` orders in sequence to an actor with a name.
    async fn orders(&mut self, n: u64) -> Result<Run>;
    /// The same, with that many bytes each way.
    async fn blobs(&mut self, bytes: usize, n: u64) -> Result<Run>;
    /// Sums numbers with a tree of actors that is `depth` levels below its root, and counts the actors.
    async fn tree(&mut self, depth: u32) -> Result<Run>;
    /// Hashes, sorts and writes JSON. The count is the checksum.
    async fn compute(&mut self) -> Result<Run>;
    /// Spawns `n` counters, each holding a different number.
    async fn populate(&mut self, n: u32) -> Result<Run>;
    /// The same, from this module: `counter`, or `atlas` with its 4 MiB of constants.
    async fn populate_with(&mut self, module: String, n: u32) -> Result<Run>;
    /// Calls every counter of `populate`, and returns how many are right.
    async fn verify(&self) -> u64;
    /// Sets `n` timers, spread over the next day, and then cancels them all.
    async fn timers(&self, n: u32) -> Run;
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    count: u64,
    seconds: f64,
}

impl Run {
    fn since(began: Instant, count: u64) -> Self {
        Self { count, seconds: began.elapsed().as_secs_f64() }
    }
}

/// Peers that last for one workload.
struct Peers(Vec<PeerRef>);

impl Peers {
    async fn spawn(count: u64) -> Result<Self> {
        let mut peers = Self(Vec::new());
        for _ in 0..count {
            peers.0.push(PeerRef::spawn("peer", ()).await?);
        }
        Ok(peers)
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.0.iter().for_each(|peer| _ = peer.kill());
    }
}

/// A ring whose tokens are under way.
struct Race {
    _peers: Peers,
    began: Instant,
    count: u64,
    tokens_left: u32,
}

impl Race {
    async fn start(actors: u32, tokens: u32, hops: u64) -> Result<Self> {
        if actors == 0 || tokens == 0 {
            return Err("a ring needs an actor and a token".into());
        }
        let peers = Peers::spawn(actors.into()).await?;
        for (peer, next) in peers.0.iter().zip(peers.0.iter().cycle().skip(1)) {
            peer.link(next.clone(), FinishRef::at(waspnest_sdk::me())).await?;
        }
        let began = Instant::now();
        for token in 0..u64::from(tokens) {
            peers.0[(token * u64::from(actors) / u64::from(tokens)) as usize].pass(hops).send().await?;
        }
        Ok(Self { _peers: peers, began, count: hops.saturating_mul(tokens.into()), tokens_left: tokens })
    }
}

#[derive(Default)]
struct Driver {
    race: Option<(Race, Reply<Run>)>,
    /// The counters that `populate` spawned. Each holds its own index.
    counters: Vec<CounterRef>,
}

#[actor(Bench, Finish)]
impl Actor for Driver {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self::default())
    }
}

impl Bench for Driver {
    async fn calls(&mut self, n: u64) -> Result<Run> {
        self.pairs(1, n).await
    }

    async fn pairs(&mut self, pairs: u32, n: u64) -> Result<Run> {
        let began = Instant::now();
        let peers = Peers::spawn(2 * u64::from(pairs)).await?;
        let counts = try_join_all(peers.0.chunks(2).map(|pair| pair[0].call(pair[1].clone(), n))).await?;
        Ok(Run::since(began, counts.iter().sum()))
    }

    async fn remote(&mut self, pairs: u32, sequences: u32, n: u64) -> Result<Run> {
        let here = cluster::node_of(waspnest_sdk::me());
        let there = cluster::nodes().into_iter().find(|&node| Some(node) != here).ok_or("there is no other node")?;
        let callers = Peers::spawn(pairs.into()).await?;
        let callees = Peers(try_join_all((0..pairs).map(|_| PeerRef::spawn("peer", ()).on(there))).await?);
        let (began, pairs) = (Instant::now(), (0..sequences).flat_map(|_| callers.0.iter().zip(&callees.0)));
        let calls = pairs.map(|(caller, callee)| caller.call_beside(callee.clone(), n));
        let counts = try_join_all(calls).await?;
        Ok(Run::since(began, counts.iter().sum()))
    }

    async fn latency(&mut self, pairs: u32, n: u32) -> Result<[f64; 3]> {
        let peers = Peers::spawn(2 * u64::from(pairs.max(1))).await?;
        for pair in peers.0[2..].chunks(2) {
            pair[0].call(pair[1].clone(), u64::MAX).send().await?;
        }
        Ok(peers.0[0].time(peers.0[1].clone(), n).await?.map(|time| time.as_secs_f64()))
    }

    async fn ring(&mut self, actors: u32, tokens: u32, hops: u64, reply: Reply<Run>) {
        if self.race.is_some() {
            return reply.fail("a ring is running");
        }
        match Race::start(actors, tokens, hops).await {
            Ok(race) => self.race = Some((race, reply)),
            Err(error) => reply.fail(error),
        }
    }

    async fn spawn(&mut self, n: u64) -> Result<Run> {
        let began = Instant::now();
        for _ in 0..n {
            PeerRef::spawn("peer", ()).await?.echo([0; 16]).await?;
        }
        Ok(Run::since(began, n))
    }

    async fn orders(&mut self, n: u64) -> Result<Run> {
        let (shop, began) = (ShopRef::at("shop"), Instant::now());
        for number in 0..n {
            let items = (0..8).map(|count| ("sword-of-dawn".to_string(), count, 9.5)).collect();
            if shop.order(Order { number, customer: "customer-000123".to_string(), items }).await? != 28 {
                return Err("the sum is wrong".into());
            }
        }
        Ok(Run::since(began, n))
    }

    async fn blobs(&mut self, bytes: usize, n: u64) -> Result<Run> {
        let (shop, began) = (ShopRef::at("shop"), Instant::now());
        let mut blob = vec![7; bytes];
        for _ in 0..n {
            blob = shop.swap(blob).await?;
        }
        if blob == vec![7; bytes] { Ok(Run::since(began, n)) } else { Err("the bytes have changed".into()) }
    }

    async fn tree(&mut self, depth: u32) -> Result<Run> {
        let leaves = 10_u64.checked_pow(depth).filter(|_| depth <= 6).ok_or("the depth is at most 6")?;
        let began = Instant::now();
        let sum = BranchRef::spawn("branch", ()).await?.sum(0, leaves).await?;
        if sum == (0..leaves).sum::<u64>() {
            Ok(Run::since(began, (leaves * 10 - 1) / 9))
        } else {
            Err("the sum is wrong".into())
        }
    }

    async fn compute(&mut self) -> Result<Run> {
        let began = Instant::now();
        let checksum = bench_compute::run().map_err(|error| error.to_string())?;
        Ok(Run::since(began, checksum))
    }

    async fn populate(&mut self, n: u32) -> Result<Run> {
        self.populate_with("counter".into(), n).await
    }

    async fn populate_with(&mut self, module: String, n: u32) -> Result<Run> {
        let (began, first) = (Instant::now(), self.counters.len() as i64);
        let numbers = stream::iter(first..first + i64::from(n));
        let mut spawned = numbers.map(|number| CounterRef::spawn(&module, Some(number))).buffered(AT_ONCE);
        self.counters.reserve_exact(n as usize);
        while let Some(counter) = spawned.try_next().await? {
            self.counters.push(counter);
        }
        Ok(Run::since(began, n.into()))
    }

    async fn timers(&self, n: u32) -> Run {
        let (began, day) = (Instant::now(), 86_400_000);
        drop((0..u64::from(n)).map(|n| sleep(Duration::from_millis(60_000 + n * 7919 % day))).collect::<Vec<_>>());
        Run::since(began, n.into())
    }

    async fn verify(&self) -> u64 {
        let checks = stream::iter(self.counters.iter().zip(0..))
            .map(|(counter, number)| async move { counter.total().await.is_ok_and(|total| total == number) });
        checks.buffer_unordered(AT_ONCE).fold(0, |sum, right| async move { sum + u64::from(right) }).await
    }
}

impl Finish for Driver {
    async fn arrive(&mut self) {
        let Some((race, _)) = &mut self.race else { return };
        race.tokens_left -= 1;
        if let Some((race, reply)) = self.race.take_if(|(race, _)| race.tokens_left == 0) {
            reply.send(Run::since(race.began, race.count));
        }
    }
}
