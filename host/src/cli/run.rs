//! `waspnest run`

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Control;
use super::watch::Watch;
use crate::actor::limits::{Count, Delay, Time};
use crate::checkpoint::{self, records::Cut};
use crate::control::server::{self, Clients};
use crate::control::{metrics, socket};
use crate::log::{Format, Level};
use crate::manifest::{MOST_WORKERS, Manifest};
use crate::node::Node;

/// Build an application and run it as a node, until it is stopped
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  waspnest run actors/counter
  waspnest run actors/mirror/mirror.wat --workers 1 --control mirror.sock")]
pub struct Run {
    /// A folder with a waspnest.toml, a manifest, or one .wasm or .wat [default: .]
    path: Option<PathBuf>,
    /// Go on from this checkpoint, with its settings unless there is a PATH
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
    /// How many actors run at once [default: the manifest's setting, or the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_WORKERS as i64))]
    workers: Option<u16>,
    /// How long an actor is idle before it hibernates; 0 is after every message [default: the manifest's, or 30s]
    #[arg(long, value_name = "TIME", env = "WASPNEST_HIBERNATE_AFTER")]
    hibernate_after: Option<Delay>,
    /// Build again and upgrade the actors whenever a source is saved
    #[arg(long)]
    watch: bool,
    /// Serve metrics for Prometheus at this address, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// The least that is logged [default: the manifest's, or info]
    #[arg(long, value_name = "LEVEL", env = "WASPNEST_LOG")]
    log: Option<Level>,
    /// The form of the log's lines [default: the manifest's, or text]
    #[arg(long, value_name = "FORMAT", env = "WASPNEST_LOG_FORMAT")]
    log_format: Option<Format>,
}

impl Run {
    pub fn execute(self, control: &Control) -> Result<()> {
        let socket = control.path()?;
        // A node that is still running may be about to write the checkpoint.
        let (listener, _claim) = socket::claim(&socket)?;
        let (mut manifest, cut) = self.open()?;
        let bind = |at: &String| TcpListener::bind(at).with_context(|| format!("cannot serve metrics at {at}"));
        let scrapes = self.metrics.as_ref().map(bind).transpose()?;
        let watch = self.watch.then(|| Watch::new(self.path(), &manifest));
        abort_on_panic();
        let node = match cut {
            Some(cut) => resume(&mut manifest, cut)?,
            None => manifest.build_crates().and_then(|()| Node::start(&manifest, None))?,
        };
        forward_signals(node.clone())?;
        let (file, clients, mut is_ready) = (manifest.checkpoint(), Arc::<Clients>::default(), false);
        let running = (|| {
            if let Some(scrapes) = &scrapes {
                metrics::serve(scrapes, &node)?;
                node.log.line(Level::Info, "node", format_args!("metrics at http://{}/metrics", scrapes.local_addr()?));
            }
            for entry in &manifest.actor {
                node.start_entry(entry)?;
                if node.is_stop_requested() {
                    return node.await_stop_request();
                }
            }
            node.stand_by()?;
            server::serve(listener, node.clone(), clients.clone())?;
            file.clone()
                .zip(manifest.node.checkpoint_every)
                .map(|(file, every)| keep_saving(node.clone(), file, every))
                .transpose()?;
            watch.map(|watch| watch.start(manifest, node.clone())).transpose()?;
            is_ready = true;
            node.log.line(Level::Info, "node", format_args!("ready at {}", socket.display()));
            let request = node.await_stop_request();
            node.log.line(Level::Info, "node", "stopping");
            request
        })();
        // A node that has not started whole, or has failed, keeps the last checkpoint.
        let stopped = node.shut_down(file.as_deref().filter(|_| is_ready && running.is_ok()));
        let outcome = running.and(stopped);
        clients.see_off(&outcome);
        outcome
    }

    fn path(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new("."))
    }

    /// Returns the manifest as the flags change it, and the checkpoint to go on from.
    fn open(&self) -> Result<(Manifest, Option<Cut>)> {
        let read = |file: &Path| checkpoint::read(file).with_context(|| format!("cannot restore {}", file.display()));
        let mut cut = self.restore.as_deref().map(read).transpose()?;
        let mut manifest = match &cut {
            Some(cut) if self.path.is_none() => Manifest::of_checkpoint(&cut.settings, cut.folder.as_ref())?,
            _ => Manifest::open(self.path())?,
        };
        let is_absent =
            |file: &PathBuf| file.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if let Some(file) = manifest.checkpoint().filter(|file| cut.is_none() && !is_absent(file)) {
            cut = Some(read(&file)?);
        }
        let settings = &mut manifest.node;
        settings.workers = self.workers.map(|workers| Count(workers.into())).or(settings.workers);
        settings.hibernate_after = self.hibernate_after.unwrap_or(settings.hibernate_after);
        settings.log = self.log.unwrap_or(settings.log);
        settings.log_format = self.log_format.unwrap_or(settings.log_format);
        Ok((manifest, cut))
    }
}

/// The checkpoint's actors take the place of the manifest's.
fn resume(manifest: &mut Manifest, cut: Cut) -> Result<Arc<Node>> {
    let (count, time) = (cut.actors.len(), humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + cut.wall_time));
    let node = Node::resume(manifest, cut)?;
    let news = format_args!("restored {count} actors as of {time}: modules, limits and grants are the checkpoint's");
    node.log.line(Level::Info, "node", news);
    manifest.actor.clear();
    Ok(node)
}

fn keep_saving(node: Arc<Node>, file: PathBuf, every: Time) -> std::io::Result<()> {
    let save = move || {
        loop {
            std::thread::sleep(Duration::from_nanos(every.0));
            if node.is_stop_requested() {
                return;
            }
            if let Err(error) = node.checkpoint(&file, Duration::from_secs(5)) {
                node.log.line(Level::Error, "node", format_args!("{error:#}"));
            }
        }
    };
    std::thread::Builder::new().name("checkpoints".into()).spawn(save).map(drop)
}

/// The first signal stops the node, and the second ends the process at once.
fn forward_signals(node: Arc<Node>) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        for (earlier, signal) in signals.forever().enumerate() {
            if earlier > 0 {
                signal_hook::low_level::exit(128 + signal);
            }
            node.request_stop(None);
        }
    })?;
    Ok(())
}

/// A panic is a bug in the host. A node that went on without one of its threads would hang in silence.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
