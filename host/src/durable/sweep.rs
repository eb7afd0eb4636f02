//! Finds the stored work that is due, and nudges its actors, who then fetch it themselves. Nothing is kept in memory for
//! work that waits, so a million reminders cost the node nothing.
//!
//! A sweep moves a cursor through a module's work in the order of due times. A nudge can be lost, so the cursor goes back
//! to the start a second after each. With a shared store it does so every second, since other nodes add work too.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Node, wall_time};
use crate::actor::key::Key;
use crate::clock::{self, MILLISECOND, SECOND};
use crate::store::{self, Changes, Cursor, Store, Verdict, WallTime};

const START: Cursor = (WallTime::MIN, 0);
const NEVER: u64 = u64::MAX;

const REPEAT_AFTER: u64 = SECOND;
const PURGE_AFTER: u64 = 60 * SECOND;

/// The wait while the node has no room for more activations.
const ROOM_PAUSE: u64 = 2 * MILLISECOND;

/// However many modules have a sweep due, commits wait for little more than this.
const STEP_TIME: u64 = 2 * MILLISECOND;

pub struct Sweeps {
    modules: BTreeMap<String, Sweep>,
    /// When idempotency records are next purged.
    purge_at: u64,
    /// Nothing is read before this time, which leaves most of the writer's time to commits.
    rests_until: u64,
    is_shared: bool,
}

struct Sweep {
    module: String,
    cursor: Cursor,
    /// Whether there are rows past the cursor that are due already.
    has_more: bool,
    /// When the next row past the cursor is due.
    next_due: Option<WallTime>,
    /// When the cursor goes back to the start.
    repeat_at: u64,
    /// When it last took a step, or found no room for one.
    stepped_at: u64,
}

impl Sweep {
    fn new(module: String, repeat_at: u64) -> Self {
        Self { module, cursor: START, has_more: false, next_due: None, repeat_at, stepped_at: 0 }
    }

    fn next_time(&self) -> u64 {
        let on_node_clock = |due: WallTime| {
            clock::now()
                .saturating_add((due.max(0) as u64).saturating_mul(MILLISECOND).saturating_sub(clock::wall_time()))
        };
        if self.has_more { 0 } else { self.next_due.map_or(NEVER, on_node_clock).min(self.repeat_at) }
    }

    fn expect(&mut self, due: WallTime) {
        self.next_due = Some(self.next_due.map_or(due, |next| next.min(due)));
        // Going back in the middle of a pass could keep it from ever reaching the end.
        if due <= self.cursor.0 && self.has_more {
            self.repeat_soon();
        } else {
            self.cursor = self.cursor.min((due, 0));
        }
    }

    fn repeat_soon(&mut self) {
        self.repeat_at = self.repeat_at.min(clock::now() + REPEAT_AFTER);
    }

    fn advance(&mut self, store: &mut Store, is_shared: bool, node: &impl Node) -> Result<()> {
        if !self.has_more && self.repeat_at <= clock::now() {
            (self.cursor, self.repeat_at) = (START, NEVER);
        }
        let due = store::find_due(store, &self.module, self.cursor, wall_time()).inspect_err(|_| self.repeat_at = 0)?;
        (self.has_more, self.next_due) = (due.has_more, due.next);
        self.cursor = due.last.unwrap_or(self.cursor);
        if is_shared || !due.keys.is_empty() {
            self.repeat_soon();
        }
        let mut keys = due.keys;
        keys.sort_unstable();
        keys.dedup();
        let keys = keys.iter().filter_map(|key| Key::new(&self.module, key).ok());
        keys.filter(|key| node.owns(key)).for_each(|key| node.nudge(&key));
        Ok(())
    }
}

impl Sweeps {
    /// Nothing from before the node's start is looked for until [`start_over`](Self::start_over).
    pub fn new(modules: Vec<String>, is_shared: bool) -> Self {
        let sweep = |module: String| (module.clone(), Sweep::new(module, NEVER));
        Self { modules: modules.into_iter().map(sweep).collect(), purge_at: 0, rests_until: 0, is_shared }
    }

    /// `modules` are the node's durable modules.
    pub fn start_over(&mut self, modules: Vec<String>) {
        let mut old = std::mem::take(&mut self.modules);
        for module in modules {
            let sweep = old.remove(&module).unwrap_or_else(|| Sweep::new(module.clone(), 0));
            self.modules.insert(module, Sweep { repeat_at: 0, ..sweep });
        }
    }

    pub fn next_time(&self) -> u64 {
        self.modules.values().map(Sweep::next_time).fold(self.purge_at, u64::min).max(self.rests_until)
    }

    /// Sees to the work that a commit of `actor` has added or put off.
    pub fn note_commit(&mut self, actor: &Key, changes: &Changes, node: &impl Node) {
        let mut receivers: Vec<_> = changes.letters.iter().map(|letter| &letter.to).collect();
        receivers.sort_unstable_by_key(|key| key.name());
        receivers.dedup();
        for receiver in receivers {
            // A sweep finds the message if this nudge is left out or lost.
            if node.has_room(receiver.module()) {
                node.nudge(receiver);
            }
            self.of(receiver).into_iter().for_each(Sweep::repeat_soon);
        }
        if !changes.records.is_empty() {
            self.purge_at = self.purge_at.min(clock::now() + PURGE_AFTER);
        }
        let Some(sweep) = self.of(actor) else { return };
        changes.reminders.values().flatten().for_each(|reminder| sweep.expect(reminder.due));
        for verdict in &changes.verdicts {
            match verdict {
                Verdict::Done(_) => {}
                Verdict::Again(_, due) => sweep.expect(*due),
                // The store has worked out the time, and the next sweep reads it.
                Verdict::Failed { .. } => sweep.expect(wall_time()),
            }
        }
    }

    fn of(&mut self, key: &Key) -> Option<&mut Sweep> {
        self.modules.get_mut(key.module())
    }

    /// Takes one step of each sweep that is due, as far as there is time. Those that have waited longest come first.
    pub fn run(&mut self, store: &mut Store, node: &impl Node) -> Result<()> {
        let began = clock::now();
        if self.next_time() > clock::now() {
            return Ok(());
        }
        let mut due: Vec<_> = self.modules.values_mut().filter(|sweep| sweep.next_time() <= clock::now()).collect();
        due.sort_by_key(|sweep| sweep.stepped_at);
        let mut lacks_room = false;
        let steps = || {
            for sweep in due.into_iter().take_while(|_| clock::now() < began + STEP_TIME) {
                sweep.stepped_at = began;
                if node.has_room(&sweep.module) {
                    sweep.advance(store, self.is_shared, node)?;
                } else {
                    lacks_room = true;
                }
            }
            if self.purge_at <= began {
                let pause = if store::purge_records(store, wall_time())? { 0 } else { PURGE_AFTER };
                // Virtual time passes fastest when nothing is due.
                self.purge_at = if pause > 0 && clock::is_virtual() { NEVER } else { began + pause };
            }
            Ok(())
        };
        let outcome = steps();
        let rest = if outcome.is_ok() { 2 * (clock::now() - began) } else { REPEAT_AFTER };
        self.rests_until = clock::now() + rest.clamp(u64::from(lacks_room) * ROOM_PAUSE, 5 * SECOND);
        outcome
    }
}
