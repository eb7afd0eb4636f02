//! What the operating system's signals do to a running node.

use std::io::{self, IsTerminal};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::log::Level;
use crate::node::{Node, thread};

/// The first SIGINT or SIGTERM stops the node, and the second ends the process at once. SIGHUP stops it only if its
/// terminal has closed. Otherwise `on_hangup` runs, and the node goes on.
pub fn forward(node: &'static Node, on_hangup: impl Fn() + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGXFSZ])?;
    let had_terminal = io::stderr().is_terminal();
    let forward = move || {
        let mut has_been_asked = false;
        for signal in signals.forever() {
            match signal {
                // A file has met `ulimit -f`. The write fails with an error, which is reported where it happens.
                SIGXFSZ => {}
                SIGHUP if had_terminal && !io::stderr().is_terminal() => node.runtime.stop.request(None),
                SIGHUP => {
                    node.log(Level::Info, "got SIGHUP, and goes on: SIGTERM stops it");
                    on_hangup();
                }
                _ if std::mem::replace(&mut has_been_asked, true) => signal_hook::low_level::exit(128 + signal),
                _ => node.runtime.stop.request(None),
            }
        }
    };
    thread("signals", forward)
}
