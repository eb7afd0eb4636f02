//! A manifest's `[cluster]`, and the connection that it describes. No error shows a URL's user or password.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio::sync::{Notify, watch};

use crate::actor::address::Address;
use crate::actor::limits::{Count, Time};
use crate::clock::{MILLISECOND, SECOND};

const MIN_LEASE: Time = Time(500 * MILLISECOND);
pub const MAX_LEASE: Time = Time(60 * SECOND);

/// What the connection to NATS reports by itself.
#[derive(Default)]
pub struct Events {
    /// The server's last error, such as a permission violation. No request fails with it: requests only time out.
    pub server_error: watch::Sender<Option<String>>,
    /// Triggers an early renewal of the lease. After a reconnect, the renewal finds out whether the store is still the
    /// same.
    pub renew_now: Notify,
}

impl Events {
    fn note(&self, event: Event) {
        match event {
            Event::Connected => self.renew_now.notify_one(),
            Event::ServerError(error) => {
                _ = self.server_error.send_replace(Some(format!("{:.500}", error.to_string())))
            }
            _ => {}
        }
    }

    /// Adds the server's last error, which is likely the cause of `error`.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match &*self.server_error.borrow() {
            Some(complaint) => error.context(format!("NATS says \"{complaint}\"")),
            None => error,
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [cluster] table, whose `nats` has the URL")]
pub struct Settings {
    /// URLs, with commas between them. If it is empty, the node runs alone.
    pub nats: String,
    pub name: String,
    lease: Time,
    replicas: Count,
    credentials: Option<PathBuf>,
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let (nats, name, lease) = (String::new(), "default".into(), Time(4 * SECOND));
        Self { nats, name, lease, replicas: Count(1), credentials: None, ca: None, certificate: None, key: None }
    }
}

impl Settings {
    /// Returns the first key whose value is invalid, and the reason.
    pub fn fault(&self) -> Option<(&'static str, String)> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if !(1..=64).contains(&self.name.len()) || !self.name.chars().all(is_plain) {
            Some(("name", "a cluster's name has 1 to 64 letters, digits, `-` and `_`".into()))
        } else if !(MIN_LEASE..=MAX_LEASE).contains(&self.lease) {
            Some(("lease", format!("`lease` must be from {MIN_LEASE} to {MAX_LEASE}")))
        } else if !(1..=5).contains(&self.replicas.0) {
            Some(("replicas", "`replicas` must be from 1 to 5".into()))
        } else if self.certificate.is_some() != self.key.is_some() {
            Some(("key", "`certificate` and `key` go together".into()))
        } else {
            None
        }
    }

    /// Returns the settings with the environment's overrides, and with paths resolved against `folder`. Returns `None`
    /// for a node that runs alone.
    pub fn in_force(&self, folder: &Path) -> Result<Option<Self>> {
        let mut settings = self.clone();
        for (variable, setting) in [("WASPNEST_NATS", &mut settings.nats), ("WASPNEST_CLUSTER", &mut settings.name)] {
            if let Some(value) = std::env::var_os(variable).filter(|value| !value.is_empty()) {
                *setting = value.into_string().ok().with_context(|| format!("{variable} is not UTF-8"))?;
            }
        }
        let Self { credentials, ca, certificate, key, .. } = &mut settings;
        [credentials, ca, certificate, key].into_iter().flatten().for_each(|file| *file = folder.join(&file));
        match settings.fault() {
            _ if settings.nats.trim().is_empty() => Ok(None),
            Some((_, fault)) => Err(anyhow::anyhow!("WASPNEST_CLUSTER: {fault}")),
            None => Ok(Some(settings)),
        }
    }

    pub fn lease(&self) -> Duration {
        Duration::from_nanos(self.lease.0)
    }

    pub(super) fn replicas(&self) -> usize {
        self.replicas.0
    }

    /// The heartbeat interval: how often the lease is renewed, and how often an idle link sends a packet.
    pub(super) fn beat(&self) -> Duration {
        self.lease() / 8
    }

    pub(super) fn subject(&self, node: Address) -> String {
        format!("waspnest.{}.{:016x}", self.name, node.0)
    }

    /// A subject beside those of the nodes' links, so the same permission covers it.
    pub(super) fn side_subject(&self, purpose: &str, id: u64) -> String {
        format!("waspnest.{}.{purpose}-{id:016x}", self.name)
    }

    pub(super) fn refusal(&self) -> String {
        format!("cannot join the cluster `{}`", self.name)
    }

    pub(super) async fn connect(&self, events: Arc<Events>) -> Result<Client> {
        let read = |url: &str| {
            let server: ServerAddr = url.trim().parse().ok()?;
            let url = server.clone().into_inner();
            // With a `/`, `?` or `#` in a password, the rest of it would pass for the host.
            let is_bare = ["", "/"].contains(&url.path()) && url.query().is_none() && url.fragment().is_none();
            (is_bare && url.has_host() && ["nats", "tls"].contains(&url.scheme())).then_some(server)
        };
        let servers: Vec<_> = self.nats.split(',').map(read).collect::<Option<_>>().context(
            "a NATS URL is nats://HOST:PORT or tls://HOST:PORT, with USER:PASSWORD@ or TOKEN@ before the host if need \
             be; percent-encode any `/`, `?`, `#` or `,` in those",
        )?;
        let places: Vec<_> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        let way = if self.wants_tls(&servers) { " by TLS, as `ca`, `key` or tls:// asks" } else { "" };
        let options = self.options(&servers).await?.event_callback(move |event| {
            events.note(event);
            std::future::ready(())
        });
        let connected = options.connect(servers).await;
        // The library's error repeats its source.
        connected.map_err(|error| anyhow::anyhow!("cannot connect to NATS at {}{way}: {error}", places.join(", ")))
    }

    fn wants_tls(&self, servers: &[ServerAddr]) -> bool {
        self.ca.is_some() || self.key.is_some() || servers.iter().any(ServerAddr::tls_required)
    }

    async fn options(&self, servers: &[ServerAddr]) -> Result<ConnectOptions> {
        let pause = self.beat() / 4;
        let mut options = ConnectOptions::new()
            .name("waspnest")
            // After three pings without an answer, the client tries another server. That must leave time for a renewal.
            .ping_interval(self.beat().max(Duration::from_secs(1)))
            .subscription_capacity(16_384)
            .reconnect_delay_callback(move |attempts| if attempts > 1 { pause } else { Duration::ZERO })
            .require_tls(self.wants_tls(servers));
        ensure!(self.credentials.iter().all(|file| file.is_file()), "`credentials` is not the path of a file");
        for file in [&self.ca, &self.certificate, &self.key].into_iter().flatten() {
            ensure!(file.is_file(), "{} is not a file", file.display());
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
            Some((user, Some(password))) => options.user_and_password(decode(user), decode(password)),
            Some((token, None)) => options.token(decode(token)),
            None => options,
        };
        if let Some(file) = &self.credentials {
            let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
            options = match text.trim() {
                seed if seed.starts_with("SU") => options.nkey(seed.into()),
                _ => options
                    .credentials(&text)
                    .with_context(|| format!("{} is neither a .creds file nor a user's seed", file.display()))?,
            };
        }
        if let Some(file) = &self.ca {
            options = options.add_root_certificates(file.clone());
        }
        Ok(match self.certificate.clone().zip(self.key.clone()) {
            Some((certificate, key)) => options.add_client_certificate(certificate, key),
            None => options,
        })
    }
}
