//! A guest that keeps notes, and uses all that a durable actor can. It also runs as an ordinary actor, to receive.

use serde::{Deserialize, Serialize};
use waspnest_sdk::durable::{Map, Schedule};
use waspnest_sdk::net::{TcpListener, TcpStream};
use waspnest_sdk::prelude::*;
use waspnest_sdk::{Target, names, topics};

const ENTRIES: Map<i64, String> = Map::new("entries");
const OTHERS: Map<(String, u32), bool> = Map::new("entries2");

#[protocol]
trait Vault {
    /// Returns how many notes there are.
    async fn note(&mut self, text: String) -> usize;
    async fn notes(&self) -> Vec<String>;
    async fn key(&self) -> String;
    async fn address(&self) -> Address;
    /// Notes `text`, and then fails if it starts with `error` or `panic`, unless `relax` has been called.
    async fn picky(&mut self, text: String) -> Result<()>;
    async fn relax(&mut self);
    async fn pad(&mut self, bytes: usize);

    /// Notes `text` as `picky` does, and sends it to `sink`, to the topic `news` and to the client.
    async fn announce(&mut self, text: String) -> Result<()>;
    /// Does the same from a task, after a timer.
    async fn announce_later(&mut self, ms: u64, text: String);
    async fn announce_by_reminder(&mut self, ms: u64, text: String) -> Result<()>;
    async fn subscribe(&mut self) -> Result<()>;
    /// Accepts one client. It returns the address at once.
    async fn listen(&mut self) -> Result<String>;
    async fn has_client(&self) -> bool;
    async fn stream(this: This<Self>, mebibytes: usize) -> Result<()>;
    /// Sends a line to a server, and notes the line that comes back.
    async fn ask_server(&mut self, address: String, line: String) -> Result<()>;

    /// Notes `before`, calls `note` of `to`, and goes on as `picky(after)`.
    async fn ask_alone(&mut self, to: String, after: String) -> Result<()>;
    /// Notes `begun`, sleeps while others run, and notes `ended`.
    async fn slowly(this: This<Self>, ms: u64) -> usize;
    /// Holds its mail until it is killed.
    async fn hang(&mut self);
    async fn note_twice(&mut self, to: String, idempotency_key: String) -> Result<(usize, usize)>;
    async fn send_many(&mut self, to: String, count: usize) -> Result<()>;
    async fn watch(this: This<Self>, whom: String) -> String;

    async fn put(&mut self, keys: Vec<i64>, bytes: usize) -> Result<()>;
    /// Removes and sets entries, and reads the keys from `low` up to `high` in the same turn.
    async fn scan(&mut self, removed: Vec<i64>, added: Vec<i64>, low: i64, high: i64, count: i32) -> Result<Vec<i64>>;
    async fn get(&self, key: i64) -> Result<Option<String>>;

    /// The reminder calls `picky(name)`.
    async fn remind(&mut self, name: String, ms: u64, period: Option<u64>) -> Result<()>;
    async fn remind_slowly(&mut self, ms: u64) -> Result<()>;
    /// Sets two reminders for the same time, each of which cancels the other.
    async fn remind_rivals(&mut self) -> Result<()>;
    async fn outdo(&mut self, rival: String) -> Result<()>;
    async fn cancel(&mut self, name: String) -> Result<()>;
    /// Each durable message calls `picky`.
    async fn mail(&mut self, to: String, texts: Vec<String>) -> Result<()>;

    async fn delete(&mut self) -> Result<String>;
    async fn exit(&mut self);
    async fn note_stop(&mut self);
    async fn try_name_and_child(&mut self) -> Vec<String>;
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    notes: Vec<String>,
    is_relaxed: bool,
    padding: String,
    #[serde(skip)]
    client: Option<TcpStream>,
    #[serde(skip)]
    notes_stop: bool,
}

#[durable]
impl Durable for Notes {
    async fn activate(&mut self) -> Result<()> {
        match &*durable::key() {
            "unwilling" => Err("as asked".into()),
            "self-killing" => Target::from(waspnest_sdk::me()).kill(),
            "stuck" => std::future::pending().await,
            _ => Ok(()),
        }
    }
}

#[actor(Vault)]
impl Actor for Notes {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self::default())
    }

    async fn stop(&mut self) {
        self.notes.extend(self.notes_stop.then(|| "stopped".into()));
    }

    async fn signal(this: This<Self>, number: u32) {
        this.with(|vault| vault.notes.push(format!("signal {number}"))).await;
    }
}

fn myself() -> VaultRef {
    durable::myself()
}

fn after(ms: u64) -> Schedule {
    Schedule::after(Duration::from_millis(ms))
}

impl Vault for Notes {
    async fn note(&mut self, text: String) -> usize {
        self.notes.push(text);
        self.notes.len()
    }

    async fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    async fn key(&self) -> String {
        durable::key()
    }

    async fn address(&self) -> Address {
        waspnest_sdk::me()
    }

    async fn picky(&mut self, text: String) -> Result<()> {
        self.notes.push(text.clone());
        assert!(self.is_relaxed || !text.starts_with("panic"), "as asked");
        if self.is_relaxed || !text.starts_with("error") { Ok(()) } else { Err("as asked".into()) }
    }

    async fn relax(&mut self) {
        self.is_relaxed = true;
    }

    async fn pad(&mut self, bytes: usize) {
        self.padding = "x".repeat(bytes);
    }

    async fn announce(&mut self, text: String) -> Result<()> {
        VaultRef::at("sink").note(format!("sent {text}")).try_send()?;
        VaultRef::at("news").note(format!("published {text}")).publish()?;
        if let Some(client) = &self.client {
            client.write_all(format!("{text}\n").as_bytes()).await?;
        }
        self.picky(text).await
    }

    async fn announce_later(&mut self, ms: u64, text: String) {
        task::spawn(async move {
            sleep(Duration::from_millis(ms)).await;
            Self::this().alone(async |vault| vault.announce(text).await).await
        });
    }

    async fn announce_by_reminder(&mut self, ms: u64, text: String) -> Result<()> {
        myself().durably().announce(text).remind("announce", after(ms))
    }

    async fn subscribe(&mut self) -> Result<()> {
        topics::subscribe("news")
    }

    async fn listen(&mut self) -> Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?.to_string();
        task::spawn(async move {
            let client = listener.accept().await.ok();
            Self::this().with(|vault| vault.client = client).await;
        });
        Ok(address)
    }

    async fn has_client(&self) -> bool {
        self.client.is_some()
    }

    async fn stream(this: This<Self>, mebibytes: usize) -> Result<()> {
        let client = this.with(|vault| vault.client.take()).await.ok_or("no client")?;
        for number in 0..mebibytes {
            client.write_all(&vec![number as u8; 1 << 20]).await?;
            sleep(Duration::ZERO).await;
        }
        Ok(())
    }

    async fn ask_server(&mut self, address: String, line: String) -> Result<()> {
        let mut server = TcpStream::connect(&address).await?;
        server.write_all(format!("{line}\n").as_bytes()).await?;
        self.notes.extend(server.read_line(100).await?);
        Ok(())
    }

    async fn ask_alone(&mut self, to: String, after: String) -> Result<()> {
        self.notes.push("before".into());
        VaultRef::at(to).note("asked".into()).await?;
        self.picky(after).await
    }

    async fn slowly(this: This<Self>, ms: u64) -> usize {
        this.with(|vault| vault.notes.push("begun".into())).await;
        sleep(Duration::from_millis(ms)).await;
        this.alone(async |vault| vault.note("ended".into()).await).await
    }

    async fn note_twice(&mut self, to: String, idempotency_key: String) -> Result<(usize, usize)> {
        let note = || VaultRef::at(&*to).note("once".into()).idempotency_key(&idempotency_key);
        Ok((note().await?, note().await?))
    }

    async fn hang(&mut self) {
        std::future::pending().await
    }

    async fn send_many(&mut self, to: String, count: usize) -> Result<()> {
        (0..count).try_for_each(|number| VaultRef::at(&*to).note(number.to_string()).try_send())
    }

    async fn watch(_: This<Self>, whom: String) -> String {
        Target::from(whom).watch().await.map_or_else(|error| error.to_string(), |death| format!("{:?}", death.reason))
    }

    async fn put(&mut self, keys: Vec<i64>, bytes: usize) -> Result<()> {
        OTHERS.insert(&(String::new(), 0), &true)?;
        keys.iter().try_for_each(|key| ENTRIES.insert(key, &format!("{key}{}", "x".repeat(bytes))))
    }

    async fn scan(&mut self, removed: Vec<i64>, added: Vec<i64>, low: i64, high: i64, count: i32) -> Result<Vec<i64>> {
        removed.iter().try_for_each(|key| ENTRIES.remove(key))?;
        added.iter().try_for_each(|key| ENTRIES.insert(key, &key.to_string()))?;
        let most = count.unsigned_abs() as usize;
        let entries = match (low < high, count < 0) {
            (true, false) => ENTRIES.first(low..high, most).await?,
            (true, true) => ENTRIES.last(low..high, most).await?,
            (false, _) => ENTRIES.first(.., most).await?,
        };
        assert!(entries.iter().all(|(key, value)| value.trim_end_matches('x') == key.to_string()));
        Ok(entries.into_iter().map(|(key, _)| key).collect())
    }

    async fn get(&self, key: i64) -> Result<Option<String>> {
        ENTRIES.get(&key).await
    }

    async fn remind(&mut self, name: String, ms: u64, period: Option<u64>) -> Result<()> {
        let schedule = period.map_or(after(ms), |period| after(ms).every(Duration::from_millis(period)));
        myself().durably().picky(name.clone()).remind(&name, schedule)
    }

    async fn remind_slowly(&mut self, ms: u64) -> Result<()> {
        myself().durably().slowly(ms).remind("slowly", after(0))
    }

    async fn remind_rivals(&mut self) -> Result<()> {
        let now = after(0);
        [("a", "b"), ("b", "a")]
            .into_iter()
            .try_for_each(|(own, rival)| myself().durably().outdo(rival.into()).remind(own, now))
    }

    async fn outdo(&mut self, rival: String) -> Result<()> {
        self.notes.push(format!("outdid {rival}"));
        durable::cancel_reminder(&rival)
    }

    async fn cancel(&mut self, name: String) -> Result<()> {
        durable::cancel_reminder(&name)
    }

    async fn mail(&mut self, to: String, texts: Vec<String>) -> Result<()> {
        texts.into_iter().try_for_each(|text| VaultRef::at(&*to).durably().picky(text).send())
    }

    async fn delete(&mut self) -> Result<String> {
        durable::delete().map(|()| "deleted".into())
    }

    async fn exit(&mut self) {
        self.notes.push("exited".into());
        waspnest_sdk::exit();
    }

    async fn note_stop(&mut self) {
        self.notes_stop = true;
    }

    async fn try_name_and_child(&mut self) -> Vec<String> {
        let (name, child) = (names::register("other").await, Target::spawn("plain", ()).await);
        name.err().into_iter().chain(child.err()).map(|error| error.to_string()).collect()
    }
}
