//! What a pool actor and its callers agree on.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The argument of a pool actor. In a manifest it is a table, of which only `url` is needed, or that URL alone.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
#[non_exhaustive]
pub struct Settings {
    /// The server's URL. If it is empty, the pool ends at once, so that an application can run without its database.
    pub url: String,
    /// The maximum number of open connections. The default is 8.
    #[serde(default = "connections")]
    pub connections: usize,
    /// The maximum number of calls that wait for a connection. The default is 1,024.
    #[serde(default = "waiting")]
    pub waiting: usize,
    /// The maximum size of one answer in bytes. The default is 4 MiB.
    #[serde(default = "reply_size")]
    pub reply_size: usize,
    /// A secret that callers must present. If it is empty, any actor can use the pool.
    #[serde(default)]
    pub secret: String,
}

fn connections() -> usize {
    8
}

fn waiting() -> usize {
    1024
}

fn reply_size() -> usize {
    super::REPLY_BYTES
}

impl Settings {
    /// Default settings, for a pool that an actor spawns.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            connections: connections(),
            waiting: waiting(),
            reply_size: reply_size(),
            secret: String::new(),
        }
    }
}

impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return Self::deserialize(from);
        }
        match serde_json::Value::deserialize(from)? {
            serde_json::Value::String(url) => Ok(Self::new(url)),
            table => Self::deserialize(table).map_err(de::Error::custom),
        }
    }
}

/// The options that accompany each call to a pool.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    /// The pool cancels the call after this long.
    pub timeout: Duration,
    /// See [`Settings::secret`].
    pub secret: String,
}

impl Default for Terms {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(5), secret: String::new() }
    }
}

impl Terms {
    /// The caller's timeout. It is a little longer than the pool's, because the pool's error is more informative.
    pub(crate) fn patience(&self) -> Duration {
        self.timeout.saturating_add(Duration::from_secs(1))
    }
}

/// Defines `Pool` around the reference to a pool's protocol.
macro_rules! pool_handle {
    ($reference:ty) => {
        /// Calls a pool actor, which lends each call a connection.
        ///
        /// The pool sends nothing twice. After [`Closed`](crate::ErrorKind::Closed) or
        /// [`TimedOut`](crate::ErrorKind::TimedOut), the server may or may not have run the call.
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        pub struct Pool {
            actor: $reference,
            terms: crate::database::Terms,
        }

        impl Pool {
            /// Refers to a pool by its name or address. Nothing checks that it is there until it is used.
            pub fn at(target: impl Into<crate::Target>) -> Self {
                Self { actor: crate::Reference::at(target), terms: Default::default() }
            }

            /// Sets how long each call may take, with its wait for a connection. The default is 5 s.
            pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
                self.terms.timeout = timeout;
                self
            }

            /// Sets the secret to present to a pool that has a [`secret`](super::Settings::secret).
            pub fn secret(mut self, secret: impl Into<String>) -> Self {
                self.terms.secret = secret.into();
                self
            }
        }
    };
}

pub(crate) use pool_handle;
