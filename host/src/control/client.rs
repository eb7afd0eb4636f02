//! The CLI's end of the control socket.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{GREETING, Request, Verdict};

/// A node that a script has only just put in the background gets this long to make its socket.
const GRACE: Duration = Duration::from_millis(500);
const QUIET_WAIT: Duration = Duration::from_secs(3);

pub const CUT_OFF: &str = "the node ended before it answered";

/// The body of an answer, as it comes.
pub struct Answer {
    pub body: BufReader<UnixStream>,
    len: Option<u64>,
}

impl Answer {
    pub fn whole(mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = (&mut self.body).take(self.len.unwrap_or(u64::MAX)).read_to_end(&mut bytes).context(CUT_OFF)?;
        ensure!(self.len.is_none_or(|len| len == read as u64), CUT_OFF);
        Ok(bytes)
    }
}

pub fn ask(socket: &Path, tenant: Option<&str>, request: &Request, body: &[u8]) -> Result<Answer> {
    let head = match tenant {
        Some(tenant) => {
            serde_json::to_string(&Request::ForTenant { tenant: tenant.into(), request: request.clone().into() })?
        }
        None => serde_json::to_string(request)?,
    } + "\n";
    let no_node = |cause: &dyn Display| {
        anyhow!("no node answers at {} ({cause:#}): start one with `waspnest run`", socket.display())
    };
    let mut reader = BufReader::new(connect(socket).map_err(|error| no_node(&error))?);
    let greeting = await_greeting(&mut reader).map_err(|error| no_node(&error))?;
    ensure!(!greeting.is_empty(), no_node(&"it ended while it started"));
    ensure!(greeting == GREETING, "what listens at {} is not a node of this version", socket.display());
    // A node that refuses a request stops reading it, and its verdict says why.
    let mut stream = reader.get_ref();
    _ = stream
        .write_all(head.as_bytes())
        .and_then(|()| stream.write_all(body))
        .and_then(|()| stream.shutdown(Shutdown::Write));
    let mut line = String::new();
    reader.read_line(&mut line).context(CUT_OFF)?;
    match serde_json::from_str(&line).ok().context(CUT_OFF)? {
        Verdict::Done(len) => Ok(Answer { body: reader, len }),
        Verdict::Failed(cause) => bail!(cause),
    }
}

fn connect(socket: &Path) -> io::Result<UnixStream> {
    let began = Instant::now();
    loop {
        match UnixStream::connect(socket) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
                    && began.elapsed() < GRACE =>
            {
                std::thread::sleep(GRACE / 50);
            }
            done => return done,
        }
    }
}

/// Waits without a timeout, because a node that is building its modules can take minutes to greet.
fn await_greeting(reader: &mut BufReader<UnixStream>) -> io::Result<String> {
    reader.get_ref().set_read_timeout(Some(QUIET_WAIT))?;
    if reader.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        eprintln!("waiting for the node to start");
    }
    reader.get_ref().set_read_timeout(None)?;
    let mut greeting = String::new();
    reader.take(64).read_line(&mut greeting).map(|_| greeting)
}
