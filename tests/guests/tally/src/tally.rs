//! Counts numbers that come by message, and echoes lines on TCP with its version.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use waspnest_sdk::Saved;
use waspnest_sdk::net::{TcpListener, TcpStream, TcpWriter};
use waspnest_sdk::prelude::*;

use crate::{Extra, VERSION};

#[protocol]
pub trait Tally {
    async fn version(&self) -> u32;
    /// Panics unless this is the next number.
    async fn number(&mut self, number: u64);
    /// The same, with a pause in which other handlers run.
    async fn slow_number(this: This<Self>, number: u64, ms: u64);
    async fn count(&self) -> u64;
    /// Calls `slow_number` on another with each number, until `refuse` is set. Returns how many.
    async fn drive(this: This<Self>, other: TallyRef) -> Result<u64>;
    /// Whether new code will refuse the state.
    async fn refuse(&mut self, refuses: bool);
    /// Has the next `restore` drop the state.
    async fn forget(&mut self);
    /// Has the next `resume` panic.
    async fn doom(&mut self);
    /// Has `resume` panic in this version alone.
    async fn doom_version(&mut self, version: u32);
    /// Passes a message back and forth for ever, and panics if newer code has sent it.
    async fn rally(&self, own: TallyRef, other: TallyRef, version: u32) -> Result<()>;
    async fn defer(&mut self, reply: Reply<()>);
    /// Opens a port that the state does not have.
    async fn hide_socket(&self) -> Result<()>;
    async fn listen(&mut self) -> Result<String>;
    async fn set_json(&mut self, json: String);
    async fn json(&self) -> String;
    /// Replaces the linked list with one of this length.
    async fn set_list(&mut self, len: u32);
    async fn list(&self) -> u32;
    async fn set_shape(&mut self, shape: Shape);
    async fn set_ballast(&mut self, bytes: usize);
}

#[derive(Serialize, Deserialize)]
pub enum Shape {
    Point,
    Circle,
}

/// A circle would be read back as a point.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Ambiguous {
    Point { x: u8 },
    Circle { x: u8, radius: u8 },
}

#[derive(Serialize, Deserialize)]
struct Link {
    value: u32,
    next: Option<Box<Link>>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    count: u64,
    refuses: bool,
    is_doomed: bool,
    #[serde(default)]
    doomed_version: u32,
    /// What JSON could not carry.
    grid: BTreeMap<(u8, u8), f64>,
    extra: Extra,
    listener: Option<Rc<TcpListener>>,
    peers: Vec<TcpWriter>,
    #[serde(default)]
    json: serde_json::Value,
    list: Option<Box<Link>>,
    shape: Option<Ambiguous>,
    ballast: Option<String>,
    #[serde(skip)]
    deferred: Vec<Reply<()>>,
}

fn grid() -> BTreeMap<(u8, u8), f64> {
    (0..100).map(|n| ((n, n), 1.1 / f64::from(n).sqrt())).collect()
}

#[actor(Tally)]
impl Actor for State {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        task::spawn(sleep(Duration::from_secs(3600)));
        Ok(Self { grid: grid(), ..Self::default() })
    }
}

#[upgrade]
impl Upgrade for State {
    fn restore(saved: Saved<'_>) -> Result<Self> {
        saved.read().and_then(|state: Self| match state {
            Self { refuses: true, .. } => Err("as told".into()),
            Self { count: u64::MAX, .. } => Ok(Self { grid: grid(), ..Self::default() }),
            state => Ok(state),
        })
    }

    async fn resume(&mut self) -> Result<()> {
        assert!(self.grid == grid() && !self.is_doomed && self.doomed_version != VERSION, "as told");
        self.listener.clone().map(|listener| task::spawn(accept(listener)));
        self.peers.iter().filter_map(TcpWriter::take_stream).for_each(|stream| _ = task::spawn(echo(stream)));
        Ok(())
    }
}

async fn accept(listener: Rc<TcpListener>) {
    while let Ok(stream) = listener.accept().await {
        State::this().with(|state| state.peers.push(stream.writer())).await;
        task::spawn(echo(stream));
    }
}

async fn echo(mut stream: TcpStream) -> Result<()> {
    while let Some(line) = stream.read_line(100).await? {
        stream.write_all(format!("{VERSION} {line}\n").as_bytes()).await?;
    }
    Ok(())
}

impl Tally for State {
    async fn version(&self) -> u32 {
        VERSION
    }

    async fn number(&mut self, number: u64) {
        assert_eq!(number, self.count, "lost, doubled or out of order");
        self.count += 1;
    }

    async fn slow_number(this: This<Self>, number: u64, ms: u64) {
        sleep(Duration::from_millis(ms)).await;
        assert_eq!(number, this.with(|state| std::mem::replace(&mut state.count, number + 1)).await);
    }

    async fn count(&self) -> u64 {
        self.count
    }

    async fn drive(this: This<Self>, other: TallyRef) -> Result<u64> {
        let mut next = 0;
        while !this.with(|state| state.refuses).await {
            for number in next..next + 9 {
                other.number(number).send().await?;
            }
            other.slow_number(next + 9, 1).await?;
            next += 10;
        }
        Ok(next)
    }

    async fn refuse(&mut self, refuses: bool) {
        self.refuses = refuses;
    }

    async fn forget(&mut self) {
        self.count = u64::MAX;
    }

    async fn doom(&mut self) {
        self.is_doomed = true;
    }

    async fn doom_version(&mut self, version: u32) {
        self.doomed_version = version;
    }

    async fn rally(&self, own: TallyRef, other: TallyRef, version: u32) -> Result<()> {
        assert!(version <= VERSION, "old code has got mail from new code");
        other.rally(other.clone(), own, VERSION).try_send()
    }

    async fn defer(&mut self, reply: Reply<()>) {
        self.deferred.push(reply);
    }

    async fn hide_socket(&self) -> Result<()> {
        TcpListener::bind("127.0.0.1:0").await.map(std::mem::forget)
    }

    async fn set_json(&mut self, json: String) {
        self.json = json.parse().unwrap();
    }

    async fn json(&self) -> String {
        self.json.to_string()
    }

    async fn set_list(&mut self, len: u32) {
        // Dropping a long list in one go would overflow the stack.
        while let Some(first) = self.list.take() {
            self.list = first.next;
        }
        self.list = (0..len).fold(None, |next, value| Some(Box::new(Link { value, next })));
    }

    async fn list(&self) -> u32 {
        std::iter::successors(self.list.as_ref(), |link| link.next.as_ref()).count() as u32
    }

    async fn set_shape(&mut self, shape: Shape) {
        self.shape = Some(match shape {
            Shape::Point => Ambiguous::Point { x: 1 },
            Shape::Circle => Ambiguous::Circle { x: 1, radius: 2 },
        });
    }

    async fn set_ballast(&mut self, bytes: usize) {
        self.ballast = None;
        self.ballast = Some("x".repeat(bytes));
    }

    async fn listen(&mut self) -> Result<String> {
        let listener = self.listener.insert(Rc::new(TcpListener::bind("127.0.0.1:0").await?));
        task::spawn(accept(listener.clone()));
        Ok(listener.local_addr()?.to_string())
    }
}
