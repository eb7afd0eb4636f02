//! Takes over the terminal in raw mode, so that keys are read one by one, and restores it on drop.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

/// Switches to the alternate screen, hides the cursor, and turns line wrapping off.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

pub struct Terminal(Termios);

impl Terminal {
    pub fn take() -> Result<Self> {
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal(),
            "this needs a terminal: use `waspnest ps` without one"
        );
        let terminal = Self(tcgetattr(io::stdin())?);
        let mut raw = terminal.0.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        write!(io::stdout(), "{ENTER}")?;
        Ok(terminal)
    }

    /// Shows as many of the lines as fit.
    pub fn show(&self, lines: impl Iterator<Item = String>) -> io::Result<()> {
        let height = Some(tcgetwinsize(io::stdout())?.ws_row).filter(|&rows| rows > 0).unwrap_or(24);
        let lines: Vec<_> = lines.take(height.into()).map(|line| format!("\x1b[2K{line}")).collect();
        let mut out = io::stdout();
        out.write_all(format!("\x1b[H{}\x1b[J", lines.join("\r\n")).as_bytes()).and_then(|()| out.flush())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = write!(io::stdout(), "{LEAVE}").and_then(|()| io::stdout().flush());
        _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
