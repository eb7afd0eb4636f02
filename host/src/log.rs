//! The log: one line of plain text for each event, on standard error.
//!
//! A thread of its own does the writing, so a reader that is slow or gone holds up no worker. What
//! does not fit in its queue is dropped and counted.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use crate::clock::SECOND;

const QUEUED_LINES: usize = 4096;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, PartialOrd)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

enum Item {
    Line(SystemTime, Level, String),
    Flush(SyncSender<()>),
}

pub struct Log {
    level: Level,
    queue: SyncSender<Item>,
    dropped: Arc<AtomicU64>,
}

impl Log {
    pub fn start(level: Level) -> io::Result<Self> {
        let (queue, items) = sync_channel(QUEUED_LINES);
        let log = Self { level, queue, dropped: Arc::default() };
        let dropped = log.dropped.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || write_all(&items, &dropped))?;
        Ok(log)
    }

    pub fn shows(&self, level: Level) -> bool {
        level <= self.level
    }

    pub fn line(&self, level: Level, who: impl Display, text: impl Display) {
        if self.shows(level)
            && self.queue.try_send(Item::Line(SystemTime::now(), level, format!("[{who}] {text}"))).is_err()
        {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    /// Waits a moment for the lines so far to be written.
    pub fn flush(&self) {
        let (done, wait) = sync_channel(1);
        let queue = self.queue.clone();
        _ = std::thread::Builder::new().spawn(move || queue.send(Item::Flush(done)).is_ok());
        _ = wait.recv_timeout(Duration::from_secs(1));
    }
}

fn write_all(items: &Receiver<Item>, dropped: &AtomicU64) {
    let write = |time, level, text: &str| {
        let level = ["ERROR", "WARN ", "INFO ", "DEBUG"][level as usize];
        let line = format!("{} {level} {}\n", humantime::format_rfc3339_millis(time), plain(text));
        _ = io::stderr().write_all(line.as_bytes());
    };
    for item in items {
        match item {
            Item::Line(time, level, text) => write(time, level, &text),
            Item::Flush(done) => _ = done.send(()),
        }
        if let lost @ 1.. = dropped.swap(0, Relaxed) {
            write(
                SystemTime::now(),
                Level::Warn,
                &format!("[node] {lost} lines were dropped: the log is read too slowly"),
            );
        }
    }
}

/// Whether a character could end a line, steer a terminal or reorder the text around it.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Makes any text one line that a terminal only shows.
pub fn plain(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut line, c| {
        _ = if is_active(c) { write!(line, "{}", c.escape_default()) } else { line.write_char(c) };
        line
    })
}

/// Allows a number of lines in each second.
#[derive(Default)]
pub struct Rate {
    second: u32,
    lines: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowed {
    Yes,
    /// The first refusal in this second, which is worth a line of its own.
    NoMore,
    No,
}

impl Rate {
    pub fn allow(&mut self, now: u64, per_second: usize) -> Allowed {
        let second = (now / SECOND) as u32;
        if second != self.second {
            *self = Self { second, lines: 0 };
        }
        let before = self.lines as usize;
        self.lines = self.lines.saturating_add(1);
        match before.cmp(&per_second) {
            std::cmp::Ordering::Less => Allowed::Yes,
            std::cmp::Ordering::Equal => Allowed::NoMore,
            std::cmp::Ordering::Greater => Allowed::No,
        }
    }
}
