//! Clients move money among 1,000 accounts while nodes are killed and frozen, and servers restart.
//!
//! Each operation has an idempotency key, and is repeated until it has a final answer. So the clients know exactly what each
//! balance must be in the end.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::*;

const ACCOUNTS: usize = 1000;
const CLIENTS: usize = 6;
const FAULTS: usize = 50;
const OPENING: i64 = 20;

/// What the clients and the faults share.
struct Bank {
    /// The nodes' HTTP addresses, which change as they restart.
    addresses: RwLock<Vec<String>>,
    balances: Mutex<Vec<i64>>,
    /// For each client, the most that anyone has been told of an account to which only that client adds.
    floors: [AtomicI64; CLIENTS],
    answers: AtomicU64,
    is_closed: AtomicBool,
}

struct Teller<'a> {
    bank: &'a Bank,
    rng: Rng,
    client: Option<Client>,
}

impl Teller<'_> {
    /// Returns the reply, or `None` if the actor has refused.
    fn ask(&mut self, account: &str, method: &str, args: Value, key: Option<&str>) -> Option<i64> {
        let (path, began) = (format!("/call/account/{account}/{method}"), Instant::now());
        loop {
            if self.client.is_none() || self.rng.u8(..20) == 0 {
                let address = self.rng.choice(self.bank.addresses.read().unwrap().clone()).unwrap();
                self.client = Client::connect(&address, Duration::from_millis(500)).ok();
            }
            let answer = self.client.as_mut().map(|client| client.post(&path, &args, key));
            match &answer {
                Some(Ok((status @ (200 | 422), reply))) => {
                    self.bank.answers.fetch_add(1, SeqCst);
                    return (*status == 200).then(|| reply.as_i64().unwrap());
                }
                Some(Ok((status, error))) => assert!(*status >= 500, "{path}: {error}"),
                _ => {}
            }
            assert!(began.elapsed() < PATIENCE, "{path}: {answer:?}");
            self.client = None;
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn balance(&mut self, account: &str) -> i64 {
        self.ask(account, "balance", json!([]), None).unwrap()
    }

    fn work(&mut self, own: usize) {
        for count in (1..).take_while(|_| !self.bank.is_closed.load(SeqCst)) {
            let (key, from, to, amount) = (
                format!("{own}.{count}"),
                self.rng.usize(..ACCOUNTS),
                self.rng.usize(..ACCOUNTS),
                self.rng.i64(1..OPENING),
            );
            if let Some(left) = self.ask(&from.to_string(), "transfer", json!([to.to_string(), amount]), Some(&key)) {
                assert!(left >= 0);
                let mut balances = self.bank.balances.lock().unwrap();
                balances[from] -= amount;
                balances[to] += amount;
            }
            assert_eq!(self.ask(&format!("count{own}"), "add", json!([1]), Some(&key)), Some(count));
            self.bank.floors[own].fetch_max(count, SeqCst);

            let other = self.rng.usize(..CLIENTS);
            let floor = self.bank.floors[other].load(SeqCst);
            let read = self.balance(&format!("count{other}"));
            assert!(read >= floor, "a read has gone back from {floor} to {read}");
            self.bank.floors[other].fetch_max(read, SeqCst);
            // This leaves the processor to the other tests.
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Ends the clients even if the test fails.
struct Closing<'a>(&'a Bank);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.is_closed.store(true, SeqCst);
    }
}

/// `freeze` is the longest that a node is frozen for.
fn move_money_under_faults(nodes: Vec<Node>, mut servers: Vec<(Server, &str)>, freeze: Duration) {
    let mut nodes: Vec<_> = nodes.into_iter().map(|node| node.run(RUN)).collect();
    let bank = &Bank {
        addresses: RwLock::new(nodes.iter().map(Node::http_address).collect()),
        balances: Mutex::new(vec![OPENING; ACCOUNTS]),
        floors: Default::default(),
        answers: AtomicU64::new(0),
        is_closed: AtomicBool::new(false),
    };
    let teller = |seed: usize| Teller { bank, rng: Rng::with_seed(seed as u64), client: None };
    let (mut auditor, mut rng) = (teller(CLIENTS), Rng::with_seed(1));
    (0..ACCOUNTS).for_each(|key| {
        assert_eq!(auditor.ask(&key.to_string(), "add", json!([OPENING]), Some("open")), Some(OPENING))
    });
    std::thread::scope(|scope| {
        let _closing = Closing(bank);
        let clients: Vec<_> = (0..CLIENTS).map(|own| scope.spawn(move || teller(own).work(own))).collect();
        for _ in 0..FAULTS {
            let before = bank.answers.load(SeqCst);
            wait_until("the clients to get on", || {
                bank.answers.load(SeqCst) > before + 100 || clients.iter().any(|client| client.is_finished())
            });
            let index = rng.usize(..nodes.len());
            match rng.usize(..4 + servers.len()) {
                0 | 1 => {
                    let node = crash(nodes.remove(index));
                    bank.addresses.write().unwrap()[index] = node.http_address();
                    nodes.insert(index, node);
                }
                2 | 3 => {
                    nodes[index].signal("STOP");
                    std::thread::sleep(freeze.mul_f64(rng.f64()));
                    nodes[index].signal("CONT");
                }
                other => {
                    let (server, signal) = &mut servers[other - 4];
                    server.end(signal);
                    server.start();
                }
            }
        }
    });
    let expected = bank.balances.lock().unwrap().clone();
    assert_eq!(expected.iter().sum::<i64>(), OPENING * ACCOUNTS as i64);
    for (key, expected) in expected.into_iter().enumerate() {
        wait_until(&format!("account {key} to have {expected}"), || auditor.balance(&key.to_string()) == expected);
    }
    assert_eq!(nodes[0].ok("store parked --json"), "[]");
}

#[test]
fn fifty_faults_of_one_node_on_sqlite_lose_and_double_nothing() {
    move_money_under_faults(vec![prepare("")], Vec::new(), Duration::from_millis(700));
}

#[test]
fn fifty_faults_of_one_node_and_its_postgresql_lose_and_double_nothing() {
    let postgres = Server::postgres("");
    let node = prepare("").with("WASPNEST_STORE", postgres.postgres_url());
    move_money_under_faults(vec![node], vec![(postgres, "QUIT")], Duration::from_millis(700));
}

#[test]
fn fifty_faults_of_three_nodes_and_their_servers_lose_and_double_nothing() {
    let (nats, postgres) = (Server::nats(""), Server::postgres(""));
    let nodes = (0..3).map(|_| cluster::member(&nats, &postgres, "1500ms")).collect();
    move_money_under_faults(nodes, vec![(postgres, "QUIT"), (nats, "KILL")], Duration::from_secs(4));
}
