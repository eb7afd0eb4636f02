//! What a checkpoint holds.
//!
//! Fields and variants are written under their names, and a field that has its default value is left out. So a new
//! feature adds a field, and needs no new version: an older file lacks the field, and it reads as its default. An older
//! release refuses a field that it does not know, and so never drops state in silence. No name here can change.
//!
//! Times are nanoseconds on the node's monotonic clock. Numbers of kinds and reasons are those of `wit/`. Settings and
//! grants are kept under their keys in the manifest.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

/// Refers to an earlier record, by counting the records of that kind from zero.
pub type Index = usize;
pub type Address = u64;

/// A caller, and its number for the call.
pub type Ticket = (Address, u64);

/// A limit that is missing has its default.
pub type Limits = BTreeMap<String, u64>;

/// A `grants` table of the manifest, as JSON.
pub type Grants = String;

/// The stream starts with `Node`. Then comes all that actors share, then the actors, and last `End`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Node(Node),
    /// A piece of the next record's `source` or `memory`. Those can be large, so they travel apart.
    Part(ByteBuf),
    Code(Code),
    Module(Module),
    Tally(Tally),
    /// A row of tallies.
    Lineage(Vec<Index>),
    Family(Family),
    Role(Role),
    Supervisor(Supervisor),
    Subtree(Subtree),
    Actor(Box<Image>),
    End,
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! records {
    ($($(#[$doc:meta])* pub struct $name:ident $(<$item:ident>)? {
        $($(#[$attribute:meta])* pub $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name $(<$item: Default + PartialEq>)? {
            $($(#[$attribute])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    )*};
}

records! {
    pub struct Node {
        pub time: u64,
        /// The time since 1970.
        pub wall_time: Duration,
        /// The manifest's `[node]`, `[limits]`, `[cluster]`, supervisors and singletons, as TOML.
        pub settings: String,
        /// False for versions 1 and 2, whose `settings` had no singletons.
        pub lists_singletons: bool,
        /// The folder that the manifest's paths start from.
        pub folder: ByteBuf,
        pub is_clustered: bool,
        pub actors: usize,
        /// The origins of the actors' addresses.
        pub origins: Vec<Address>,
        /// How many slots of the directory have been used.
        pub slots: usize,
        pub spawned: u64,
        pub last_socket: u64,
    }

    pub struct Code {
        /// The module's file, as it was given.
        #[serde(skip)]
        pub source: Vec<u8>,
        pub stack: usize,
        /// Whether it counts toward the node's memory.
        pub is_charged: bool,
    }

    /// A module under its name, at one version of its code.
    pub struct Module {
        pub name: String,
        pub file: Option<ByteBuf>,
        /// Whether this is the version that a spawn of that name gets.
        pub is_current: bool,
        pub code: Index,
        pub limits: Limits,
        pub grants: Grants,
    }

    /// One actor's limit on descendants.
    pub struct Tally {
        pub limit: usize,
        pub has_ended: bool,
    }

    pub struct Family {
        pub limits: Limits,
        pub lineage: Index,
    }

    pub struct Role {
        pub module: Index,
        pub limits: Limits,
        /// The actor's own grants and those of its ancestors, each with the name of its module.
        pub grants: Vec<(String, Grants)>,
        pub family: Index,
    }

    pub struct Supervisor {
        /// The name of its table, if the manifest has one for it.
        pub name: Option<String>,
        pub parent: Address,
        pub is_one_for_all: bool,
        pub restarts: Option<usize>,
        pub period: u64,
        pub backoff: u64,
        pub max_backoff: u64,
        pub is_critical: bool,
        /// The times of recent restarts.
        pub history: Vec<u64>,
        pub has_given_up: bool,
        pub round: Round,
        pub last_key: u64,
        pub children: Vec<Child>,
    }

    /// What a restart waits for.
    pub struct Round {
        pub next_wait: u64,
        pub until: u64,
        pub dying: Vec<Address>,
    }

    /// A supervised actor, and how to start it again.
    pub struct Child {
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

    /// A supervised actor with all that are linked to it.
    pub struct Subtree {
        /// A supervisor, and the key of its child.
        pub child: (Index, u64),
        pub head: Address,
        pub outer: Option<Index>,
    }

    /// One actor, whole.
    pub struct Image {
        pub address: Address,
        pub role: Index,
        pub serial: u64,
        pub parent: Address,
        pub names: Vec<Name>,
        pub children: Vec<Address>,
        pub watchers: Vec<Ticket>,
        /// Its supervisor, and its key there.
        pub supervised_by: Option<(Index, u64)>,
        pub subtree: Option<Index>,
        /// The supervisor of its children.
        pub supervisor: Option<Index>,
        /// The lineage that it counts toward.
        pub descent: Option<Index>,
        /// The lineage that its children count toward.
        pub lineage: Option<Index>,
        pub phase: Phase,
        pub is_holding: bool,
        pub is_finishing: bool,
        pub starter: Option<Ticket>,
        pub mailbox: Mailbox,
        pub calls: Table<Call>,
        /// The requests that it has yet to answer.
        pub requests: Table<Ticket>,
        pub timers: Table<Timer>,
        /// Whom each watch is on, and its tag unless it is cancelled.
        pub watches: Table<(Address, Option<u64>)>,
        pub sockets: Sockets,
        pub subscriptions: Vec<String>,
        pub memory_size: usize,
        pub table_elements: usize,
        /// `None` for an actor that has yet to run.
        pub instance: Option<Instance>,
    }

    pub struct Name {
        pub text: String,
        /// Whether the name leads to the actor's successor by now.
        pub has_passed_on: bool,
        pub on_loss: Option<OnLoss>,
    }

    pub struct Mailbox {
        pub mail: Vec<Envelope>,
        /// The messages that wait for room, each with its position.
        pub line: Vec<(u64, Envelope)>,
        pub last_position: u64,
        pub signals: Vec<u32>,
        /// The reason and the cause, if the actor has been killed and has yet to end.
        pub kill: Option<(u32, String)>,
        pub stop_asked: bool,
    }

    pub struct Envelope {
        pub kind: u8,
        pub source: Address,
        pub id: u64,
        pub format: u32,
        pub body: SharedBytes,
        pub is_published: bool,
        /// Subscribers share a published body, so it gets a number. Only the first envelope with that number holds it.
        pub body_number: Option<Index>,
    }

    pub struct Table<T> {
        pub serial: u64,
        pub entries: Vec<(u64, T)>,
    }

    pub struct Call {
        pub tag: u64,
        /// `None` once the deadline has passed.
        pub deadline: Option<u64>,
        pub purpose: Purpose,
    }

    pub struct Timer {
        pub tag: u64,
        pub due: u64,
        pub period: u64,
        pub cancelled: bool,
    }

    pub struct Sockets {
        /// Each socket's id, and its port if it is to be opened again.
        pub held: Vec<(u64, Option<Port>)>,
        /// The tags of the events that the actor has asked for.
        pub waits: Table<u64>,
    }

    pub struct Instance {
        /// The difference from the module's pristine memory, as `sandbox/difference.rs` writes it.
        #[serde(skip)]
        pub memory: Vec<u8>,
        pub pages: u32,
        /// The globals that have changed, each with its index among the mutable ones.
        pub globals: Vec<(usize, u128)>,
        pub inbox: Option<(u32, u32)>,
        pub batch: Option<u32>,
        pub last_error: Option<(u32, String)>,
    }
}

// `legacy.rs` reads the types below from postcard too, which knows variants and fields by their order. So a new variant
// goes last, and `Port` gets no new field.

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    FirstStart,
    Waiting,
    /// With the deadline for the start.
    Starting(u64),
    #[default]
    Running,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub enum Restart {
    Never,
    #[default]
    OnFailure,
    Always,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Unborn,
    Starting,
    #[default]
    Started,
    Stopping,
}

/// What a call waits for.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Reply,
    /// Room in this actor's mailbox, for the message at this position in its line.
    Room(Address, u64),
    /// The start of this child.
    Start(Address),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum OnLoss {
    /// With the call that waits to be told.
    Tell(u64),
    End,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub address: SocketAddr,
    /// Whether the guest chose the port, and not the system.
    pub is_fixed: bool,
    pub kind: PortKind,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum PortKind {
    /// With the numbers and values of `sockets.configure`.
    Listener(Vec<(u32, u64)>),
    /// With the peer that it is connected to.
    Udp(Option<SocketAddr>),
}

/// A body, which a record shares with the mailbox that it is in.
#[derive(Default, PartialEq)]
pub struct SharedBytes(pub Arc<[u8]>);

impl Serialize for SharedBytes {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for SharedBytes {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        ByteBuf::deserialize(from).map(|bytes| Self(bytes.into_vec().into()))
    }
}
