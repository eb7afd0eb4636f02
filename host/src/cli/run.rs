//! `waspnest run`

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Control;
use super::build::build_crates;
use super::watch::Watch;
use crate::actor::limits::{Count, Delay};
use crate::control::{metrics, server, socket};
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
    /// A folder with a waspnest.toml, a manifest, or one .wasm or .wat
    #[arg(default_value = ".")]
    path: PathBuf,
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
        let mut manifest = Manifest::open(&self.path)?;
        manifest.node.workers = self.workers.map(|workers| Count(workers.into())).or(manifest.node.workers);
        manifest.node.hibernate_after = self.hibernate_after.unwrap_or(manifest.node.hibernate_after);
        manifest.node.log = self.log.unwrap_or(manifest.node.log);
        manifest.node.log_format = self.log_format.unwrap_or(manifest.node.log_format);
        let socket = control.path()?;
        let (listener, _claim) = socket::claim(&socket)?;
        let bind = |at: String| TcpListener::bind(&at).with_context(|| format!("cannot serve metrics at {at}"));
        let scrapes = self.metrics.map(bind).transpose()?;
        let watch = self.watch.then(|| Watch::new(&self.path, &manifest));
        build_crates(&mut manifest)?;

        abort_on_panic();
        let node = Node::start(&manifest, None)?;
        forward_signals(node.clone())?;
        let running = (|| {
            if let Some(scrapes) = &scrapes {
                metrics::serve(scrapes, &node)?;
                node.log.line(Level::Info, "node", format_args!("metrics at http://{}/metrics", scrapes.local_addr()?));
            }
            for entry in &manifest.actor {
                node.launch(entry, None)?;
                if node.is_stop_requested() {
                    return node.await_stop_request();
                }
            }
            server::serve(listener, node.clone())?;
            watch.map(|watch| watch.start(manifest, node.clone())).transpose()?;
            node.log.line(Level::Info, "node", format_args!("ready at {}", socket.display()));
            let request = node.await_stop_request();
            node.log.line(Level::Info, "node", "stopping");
            request
        })();
        node.shut_down();
        running
    }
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
