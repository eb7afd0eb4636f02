//! Versions 1 and 2, and their conversion to today's records.
//!
//! Such a file has one [`Cut`] in postcard, which version 2 follows with [`More`]. Postcard knows fields by their order,
//! so these types never change. `records.rs` says what the fields mean.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use serde::Deserialize;
use serde_bytes::ByteBuf;

use super::records::{
    self, Address, Grants, Index, Limits, Phase, Port, Purpose, Record, Restart, SharedBytes, Stage, Ticket,
};
use crate::actor::address;

#[derive(Deserialize)]
struct Cut {
    time: u64,
    wall_time: Duration,
    settings: String,
    folder: OsString,
    slots: usize,
    spawned: u64,
    last_socket: u64,
    /// Each one's source and stack.
    codes: Vec<(ByteBuf, usize)>,
    modules: Vec<Module>,
    current_modules: Vec<Index>,
    tallies: Vec<(usize, bool)>,
    lineages: Vec<Vec<Index>>,
    families: Vec<(Limits, Index)>,
    roles: Vec<Role>,
    supervisors: Vec<Supervisor>,
    subtrees: Vec<((Index, u64), Address, Option<Index>)>,
    actors: Vec<Actor>,
}

#[derive(Default, Deserialize)]
struct More {
    is_clustered: bool,
    subscriptions: BTreeMap<Address, Vec<String>>,
}

#[derive(Deserialize)]
struct Module {
    name: String,
    /// `None` for a file that the CLI has spawned. Its name is the file's stem.
    file: Option<OsString>,
    code: Index,
    limits: Limits,
    grants: Grants,
}

#[derive(Deserialize)]
struct Role {
    module: Index,
    limits: Limits,
    grants: Vec<(String, Grants)>,
    family: Index,
}

#[derive(Deserialize)]
struct Supervisor {
    parent: Address,
    is_one_for_all: bool,
    restarts: Option<usize>,
    period: u64,
    backoff: u64,
    max_backoff: u64,
    is_critical: bool,
    history: Vec<u64>,
    has_given_up: bool,
    round: Round,
    last_key: u64,
    children: Vec<Child>,
}

#[derive(Deserialize)]
struct Round(u64, u64, Vec<Address>);

#[derive(Deserialize)]
struct Child {
    key: u64,
    address: Address,
    stage: Stage,
    restart: Restart,
    round: Round,
    role: Index,
    name: Option<String>,
    init: Envelope,
    lineage: Option<Index>,
    serial: u64,
}

#[derive(Deserialize)]
struct Actor {
    address: Address,
    role: Index,
    serial: u64,
    parent: Address,
    /// Each with whether it still leads to this actor.
    names: Vec<(String, bool)>,
    children: Vec<Address>,
    watchers: Vec<Ticket>,
    supervised_by: Option<(Index, u64)>,
    subtree: Option<Index>,
    supervisor: Option<Index>,
    descent: Option<Index>,
    lineage: Option<Index>,
    phase: Phase,
    is_holding: bool,
    starter: Option<Ticket>,
    mailbox: Mailbox,
    calls: Table<(u64, Option<u64>, Purpose)>,
    requests: Table<Ticket>,
    timers: Table<(u64, u64, u64, bool)>,
    watches: Option<Table<(Address, Option<u64>)>>,
    sockets: Option<Sockets>,
    memory_size: usize,
    table_elements: usize,
    instance: Option<Instance>,
}

#[derive(Deserialize)]
struct Mailbox {
    mail: Vec<Envelope>,
    line: Vec<(u64, Envelope)>,
    last_position: u64,
    signals: Vec<u32>,
    kill: Option<(u32, String)>,
    stop_asked: bool,
}

#[derive(Deserialize)]
struct Envelope(u8, Address, u64, u32, SharedBytes);

#[derive(Deserialize)]
struct Table<T>(u64, Vec<(u64, T)>);

#[derive(Deserialize)]
struct Sockets(Vec<(u64, Option<Port>)>, Table<u64>);

#[derive(Deserialize)]
struct Instance {
    memory: ByteBuf,
    pages: u32,
    globals: Vec<(usize, u128)>,
    inbox: Option<(u32, u32)>,
    batch: Option<u32>,
    last_error: Option<(u32, String)>,
}

/// `body` is all of the file between its version and its checksum.
pub fn convert(version: u32, body: &[u8]) -> postcard::Result<impl Iterator<Item = Record> + use<>> {
    let (mut cut, rest): (Cut, _) = postcard::take_from_bytes(body)?;
    let mut more: More = if version < 2 { More::default() } else { postcard::from_bytes(rest)? };
    name_files_apart(&mut cut.modules);
    let origins: BTreeSet<_> = cut.actors.iter().map(|actor| address::Address(actor.address).origin_of().0).collect();
    let node = records::Node {
        time: cut.time,
        wall_time: cut.wall_time,
        settings: cut.settings,
        lists_singletons: false,
        folder: cut.folder.into_vec().into(),
        is_clustered: more.is_clustered,
        actors: cut.actors.len(),
        origins: origins.into_iter().collect(),
        slots: cut.slots,
        spawned: cut.spawned,
        last_socket: cut.last_socket,
    };
    let code = |(source, stack): (ByteBuf, _)| records::Code { source: source.into_vec(), stack, is_charged: false };
    let module = move |(index, Module { name, file, code, limits, grants })| records::Module {
        name,
        file: file.map(|file| file.into_vec().into()),
        is_current: cut.current_modules.contains(&index),
        code,
        limits,
        grants,
    };
    let role = |Role { module, limits, grants, family }| records::Role { module, limits, grants, family };
    let actor = move |actor: Actor| {
        let subscriptions = more.subscriptions.remove(&actor.address).unwrap_or_default();
        Box::new(actor.convert(subscriptions))
    };
    Ok(std::iter::once(Record::Node(node))
        .chain(cut.codes.into_iter().map(code).map(Record::Code))
        .chain(cut.modules.into_iter().enumerate().map(module).map(Record::Module))
        .chain(cut.tallies.into_iter().map(|(limit, has_ended)| Record::Tally(records::Tally { limit, has_ended })))
        .chain(cut.lineages.into_iter().map(Record::Lineage))
        .chain(cut.families.into_iter().map(|(limits, lineage)| Record::Family(records::Family { limits, lineage })))
        .chain(cut.roles.into_iter().map(role).map(Record::Role))
        .chain(cut.supervisors.into_iter().map(Supervisor::convert).map(Record::Supervisor))
        .chain(
            cut.subtrees
                .into_iter()
                .map(|(child, head, outer)| Record::Subtree(records::Subtree { child, head, outer })),
        )
        .chain(cut.actors.into_iter().map(actor).map(Record::Actor))
        .chain([Record::End]))
}

/// These versions kept only the stem of a file that the CLI had spawned. Files with the same stem and other code count as
/// different modules, and all but the first get a number.
fn name_files_apart(modules: &mut [Module]) {
    let mut versions: HashMap<_, Vec<Option<Index>>> =
        modules.iter().filter(|module| module.file.is_some()).map(|module| (module.name.clone(), vec![None])).collect();
    for module in modules.iter_mut().filter(|module| module.file.is_none()) {
        let known = versions.entry(module.name.clone()).or_default();
        let index = known.iter().position(|&code| code == Some(module.code)).unwrap_or_else(|| {
            known.push(Some(module.code));
            known.len() - 1
        });
        if index > 0 {
            module.name += &format!("#{}", index + 1);
        }
    }
}

impl Supervisor {
    fn convert(self) -> records::Supervisor {
        let Self { parent, is_one_for_all, restarts, period, backoff, max_backoff, is_critical, .. } = self;
        let child = |Child { key, address, stage, restart, round, role, name, init, lineage, serial }| {
            let (round, init) = (round.convert(), init.convert());
            records::Child { key, address, stage, restart, round, role, name, init, lineage, serial }
        };
        records::Supervisor {
            name: None,
            parent,
            is_one_for_all,
            restarts,
            period,
            backoff,
            max_backoff,
            is_critical,
            history: self.history,
            has_given_up: self.has_given_up,
            round: self.round.convert(),
            last_key: self.last_key,
            children: self.children.into_iter().map(child).collect(),
        }
    }
}

impl Round {
    fn convert(self) -> records::Round {
        records::Round { next_wait: self.0, until: self.1, dying: self.2 }
    }
}

impl Envelope {
    fn convert(self) -> records::Envelope {
        let Self(kind, source, id, format, body) = self;
        records::Envelope { kind, source, id, format, body, ..Default::default() }
    }
}

impl<T> Table<T> {
    fn convert<R: Default + PartialEq>(self, convert: impl Fn(T) -> R) -> records::Table<R> {
        records::Table { serial: self.0, entries: self.1.into_iter().map(|(id, entry)| (id, convert(entry))).collect() }
    }
}

impl Actor {
    fn convert(self, subscriptions: Vec<String>) -> records::Image {
        let name = |(text, is_own): (_, bool)| records::Name { text, has_passed_on: !is_own, on_loss: None };
        let Mailbox { mail, line, last_position, signals, kill, stop_asked } = self.mailbox;
        let mail = mail.into_iter().map(Envelope::convert).collect();
        let line = line.into_iter().map(|(position, message)| (position, message.convert())).collect();
        let sockets = |Sockets(held, waits)| records::Sockets { held, waits: waits.convert(|tag| tag) };
        let instance = |Instance { memory, pages, globals, inbox, batch, last_error }| records::Instance {
            memory: memory.into_vec(),
            pages,
            globals,
            inbox,
            batch,
            last_error,
        };
        records::Image {
            address: self.address,
            role: self.role,
            serial: self.serial,
            parent: self.parent,
            names: self.names.into_iter().map(name).collect(),
            children: self.children,
            watchers: self.watchers,
            supervised_by: self.supervised_by,
            subtree: self.subtree,
            supervisor: self.supervisor,
            descent: self.descent,
            lineage: self.lineage,
            phase: self.phase,
            is_holding: self.is_holding,
            starter: self.starter,
            mailbox: records::Mailbox { mail, line, last_position, signals, kill, stop_asked },
            calls: self.calls.convert(|(tag, deadline, purpose)| records::Call { tag, deadline, purpose }),
            requests: self.requests.convert(|ticket| ticket),
            timers: self.timers.convert(|(tag, due, period, cancelled)| records::Timer { tag, due, period, cancelled }),
            watches: self.watches.map(|watches| watches.convert(|watch| watch)).unwrap_or_default(),
            sockets: self.sockets.map(sockets).unwrap_or_default(),
            subscriptions,
            memory_size: self.memory_size,
            table_elements: self.table_elements,
            instance: self.instance.map(instance),
            ..records::Image::default()
        }
    }
}
