//! What a checkpoint holds. Postcard knows fields and variants by their order, so what is written of these types
//! never changes: a new version adds a part behind them, or gets types of its own and a conversion from these.
//!
//! An `Index` is a place in one of the lists of [`Cut`], and points only to an earlier list or entry. Times are
//! on the node's monotonic clock, and numbers of kinds and reasons are those of `wit/`. Settings and grants
//! are kept under their keys in the manifest, which never go away.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub type Index = usize;
pub type Address = u64;

/// A caller, and its number for the call.
pub type Ticket = (Address, u64);

/// By their keys in the manifest. One that is missing has its default.
pub type Limits = BTreeMap<String, u64>;

/// A `grants` table of the manifest, as JSON.
pub type Grants = String;

macro_rules! records {
    ($($item:item)*) => {$(#[derive(Serialize, Deserialize)] $item)*};
}

records! {
    #[derive(Default)]
    pub struct Cut {
        pub time: u64,
        /// Since 1970.
        pub wall_time: Duration,
        /// The manifest's `[node]`, `[limits]` and `[cluster]`, as TOML, and the folder that its paths start from.
        pub settings: String,
        pub folder: OsString,
        pub slots: usize,
        pub spawned: u64,
        pub last_socket: u64,
        pub modules: Vec<Module>,
        pub blueprints: Vec<Blueprint>,
        /// The blueprints that can be spawned by name.
        pub named: Vec<Index>,
        /// Each tally's limit, and whether its actor has ended.
        pub tallies: Vec<(usize, bool)>,
        /// Each is a row of tallies.
        pub lineages: Vec<Vec<Index>>,
        /// Each one's limits and lineage.
        pub families: Vec<(Limits, Index)>,
        pub roles: Vec<Role>,
        pub supervisors: Vec<Supervisor>,
        pub households: Vec<Household>,
        pub actors: Vec<Actor>,
        #[serde(skip)]
        pub more: More,
    }

    /// From version 2 on, this follows the [`Cut`].
    #[derive(Default)]
    pub struct More {
        pub is_of_a_cluster: bool,
        /// The topics of each actor that has any.
        pub subscriptions: BTreeMap<Address, Vec<String>>,
    }

    pub struct Module {
        /// Its file, as it was given.
        pub source: Vec<u8>,
        pub stack: usize,
    }

    pub struct Blueprint {
        pub name: String,
        /// For a module of the manifest.
        pub file: Option<OsString>,
        pub module: Index,
        pub limits: Limits,
        pub grants: Grants,
    }

    pub struct Role {
        pub blueprint: Index,
        pub limits: Limits,
        /// Its own and its ancestors', each with the name of its module.
        pub grants: Vec<(String, Grants)>,
        pub family: Index,
    }

    pub struct Supervisor {
        pub parent: Address,
        pub is_one_for_all: bool,
        pub restarts: Option<usize>,
        /// The period, the backoff and the longest backoff.
        pub times: [u64; 3],
        pub critical: bool,
        pub history: Vec<u64>,
        pub has_given_up: bool,
        pub round: Round,
        pub last_key: u64,
        pub members: Vec<Member>,
    }

    pub struct Round {
        pub next_wait: u64,
        pub until: u64,
        pub dying: Vec<Address>,
    }

    pub struct Member {
        pub key: u64,
        pub address: Address,
        pub stage: Stage,
        pub restart: Restart,
        pub round: Round,
        pub role: Index,
        pub name: Option<String>,
        pub init: Envelope,
        pub lineage: Option<Index>,
        pub serial: u64,
    }

    pub enum Stage {
        FirstStart,
        Waiting,
        Starting(u64),
        Running,
    }

    pub enum Restart {
        Never,
        OnFailure,
        Always,
    }

    pub struct Household {
        /// A supervisor, and the key of its member.
        pub ward: (Index, u64),
        pub head: Address,
        pub outer: Option<Index>,
    }

    pub struct Actor {
        pub address: Address,
        pub role: Index,
        pub serial: u64,
        pub parent: Address,
        /// Each with whether it leads to this actor, and has not passed to its successor.
        pub names: Vec<(String, bool)>,
        pub children: Vec<Address>,
        pub watchers: Vec<Ticket>,
        pub ward: Option<(Index, u64)>,
        pub household: Option<Index>,
        pub supervisor: Option<Index>,
        /// The lineage that it counts toward, and that of its children.
        pub descent: Option<Index>,
        pub lineage: Option<Index>,
        pub phase: Phase,
        pub holding: bool,
        pub starter: Option<Ticket>,
        pub mailbox: Mailbox,
        pub calls: Table<Call>,
        pub owed: Table<Ticket>,
        pub timers: Table<Timer>,
        /// Whom each watches, and its tag unless it is cancelled.
        pub watches: Option<Table<(Address, Option<u64>)>>,
        pub sockets: Option<Sockets>,
        pub memory: usize,
        pub table_elements: usize,
        pub snapshot: Option<Snapshot>,
    }

    pub enum Phase {
        Unborn,
        Starting,
        Started,
        Stopping,
    }

    pub struct Mailbox {
        pub mail: Vec<Envelope>,
        pub line: Vec<(u64, Envelope)>,
        pub last_place: u64,
        pub signals: Vec<u32>,
        /// A reason and its cause.
        pub doom: Option<(u32, String)>,
        pub stop_asked: bool,
    }

    pub struct Envelope {
        pub kind: u8,
        pub source: Address,
        pub id: u64,
        pub format: u32,
        pub body: Vec<u8>,
    }

    pub struct Table<T> {
        pub serial: u64,
        pub entries: Vec<(u64, T)>,
    }

    pub struct Call {
        pub tag: u64,
        /// None once it has passed.
        pub deadline: Option<u64>,
        pub purpose: Purpose,
    }

    pub enum Purpose {
        Reply,
        Room(Address, u64),
        Start(Address),
    }

    pub struct Timer {
        pub tag: u64,
        pub due: u64,
        pub period: u64,
        pub cancelled: bool,
    }

    pub struct Sockets {
        /// With the port, for one that is opened again.
        pub held: Vec<(u64, Option<Port>)>,
        /// The tags of the events that it has asked for.
        pub waits: Table<u64>,
    }

    pub struct Port {
        pub address: SocketAddr,
        /// Whether the guest chose the port, and not the system.
        pub is_fixed: bool,
        pub kind: PortKind,
    }

    pub enum PortKind {
        /// With the numbers and values of `sockets.configure`.
        Listener(Vec<(u32, u64)>),
        /// With the peer that it is connected to.
        Udp(Option<SocketAddr>),
    }

    pub struct Snapshot {
        /// As `sandbox/difference.rs` writes it.
        pub difference: Vec<u8>,
        pub pages: u32,
        /// Those that have changed, by their place among the mutable ones.
        pub globals: Vec<(usize, u128)>,
        pub inbox: Option<(u32, u32)>,
        pub batch: Option<u32>,
        pub last_error: Option<(u32, String)>,
    }
}
