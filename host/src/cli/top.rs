//! `waspnest top`. The node sends only the top actors by each measure, so the view is the same size for any number of
//! actors.

use std::io::{BufRead, Read};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::Control;
use super::terminal::Terminal;
use crate::admin::{ActorLoad, TenantLoad, TopView};
use crate::control::Request;
use crate::control::client::{Answer, CUT_OFF};
use crate::log::plain;

const WORKERS_IN_A_LINE: usize = 4;

/// This many of the busiest tenants have a line.
const TENANTS: usize = 5;

type Measure = fn(&ActorLoad) -> f64;

/// The sort orders, each with its key, its name and its measure.
const ORDERS: [(u8, &str, Measure); 4] = [
    (b'c', "CPU", |load| load.busy),
    (b'm', "messages", |load| load.messages_a_second),
    (b'b', "mailbox", |load| load.actor.mailbox.into()),
    (b'r', "memory", |load| load.actor.memory_bytes as f64),
];

/// Watch the workers and the busiest actors
#[derive(clap::Args)]
#[command(
    after_help = "Keys: c, m, b and r sort by CPU, messages, mailbox and memory; q quits.\n\nExample:\n  waspnest top"
)]
pub struct Top {}

enum Event {
    View(Option<Box<TopView>>),
    Key(u8),
    Resized,
    Quit,
}

impl Top {
    pub fn execute(self, control: &Control) -> Result<()> {
        let views = control.ask(&Request::Top, &[])?;
        let (terminal, (sender, events)) = (Terminal::take()?, sync_channel(1));
        listen(views, sender)?;
        let (mut latest, mut order) = (None, 0);
        for event in events {
            match event {
                Event::View(view) => latest = Some(view.context(CUT_OFF)?),
                // Byte 3 is Ctrl-C.
                Event::Quit | Event::Key(b'q' | 3) => break,
                Event::Key(key) => order = ORDERS.iter().position(|known| known.0 == key).unwrap_or(order),
                Event::Resized => {}
            }
            if let Some(view) = &mut latest {
                terminal.show(draw(view, order))?;
            }
        }
        Ok(())
    }
}

fn listen(views: Answer, events: SyncSender<Event>) -> Result<()> {
    let forward = |mut source: Box<dyn Iterator<Item = Event> + Send>| {
        let events = events.clone();
        thread::Builder::new().spawn(move || source.all(|event| events.send(event).is_ok())).map(drop)
    };
    let views = views.body.lines().map(|line| serde_json::from_str(&line.ok()?).ok());
    forward(Box::new(views.chain([None]).map(Event::View)))?;
    let keys = std::io::BufReader::new(std::io::stdin()).bytes().map_while(Result::ok);
    forward(Box::new(keys.map(Event::Key).chain([Event::Quit])))?;
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM, SIGWINCH])?;
    let signals = std::iter::from_fn(move || signals.forever().next());
    Ok(forward(Box::new(signals.map(|signal| if signal == SIGWINCH { Event::Resized } else { Event::Quit })))?)
}

fn draw(view: &mut TopView, order: usize) -> impl Iterator<Item = String> {
    let (TopView { stats, messages_a_second, workers, actors, tenants }, (_, sorted_by, measure)) =
        (view, ORDERS[order]);
    actors.sort_by(|a, b| measure(b).total_cmp(&measure(a)));
    let totals = format!(
        "{} actors, {} hibernated; {messages_a_second:.0} messages/s; {} sockets; {} timers",
        stats.actors, stats.hibernated, stats.sockets, stats.timers
    );
    let workers: Vec<_> = (0..)
        .zip(workers)
        .map(|(n, load)| format!("{n:>3}:{:>4.0}% {:>6}", load.busy * 100.0, format!("+{}", load.queued)))
        .collect();
    let workers: Vec<_> =
        workers.chunks(WORKERS_IN_A_LINE).map(|some| format!("workers {}", some.join("  "))).collect();
    let keys = format!("by {sorted_by}; keys: c CPU, m messages, b mailbox, r memory, q quit");
    let heads = format!("\x1b[7m{:<80}\x1b[m", row(["CPU", "MSG/S", "MAILBOX", "MEMORY", "STATE", "MODULE", "ACTOR"]));
    let tenants = tenants.iter().take(TENANTS).map(describe_tenant);
    [totals].into_iter().chain(workers).chain(tenants).chain([keys, heads]).chain(actors.iter().map(describe))
}

fn describe_tenant(TenantLoad { name, usage, busy, messages_a_second }: &TenantLoad) -> String {
    let [memory, stored] = [usage.memory_bytes, usage.stored_bytes].map(|bytes| ByteSize(bytes as u64));
    let (cpu, actors) = (busy * 100.0, usage.actors);
    plain(&format!(
        "tenant {name}: {cpu:.0}% CPU; {messages_a_second:.0} messages/s; {actors} actors; {memory}; {stored} stored"
    ))
}

fn describe(ActorLoad { actor, busy, messages_a_second }: &ActorLoad) -> String {
    row([
        &format!("{:.1}%", busy * 100.0),
        &format!("{messages_a_second:.0}"),
        &actor.mailbox.to_string(),
        &ByteSize(actor.memory_bytes).to_string(),
        &actor.state,
        &plain(&actor.qualify(&actor.module)),
        &plain(&actor.name.as_deref().map_or((&actor.address).into(), |name| actor.qualify(name))),
    ])
}

fn row([cpu, messages, mailbox, memory, state, module, actor]: [&str; 7]) -> String {
    format!("{cpu:>6} {messages:>8} {mailbox:>7} {memory:>10}  {state:<12} {module:<12.12} {actor}")
}
