//! One connection to a server.

use super::command::Head;
use super::reader::Reader;
use super::{FromValue, Pipeline, Subscription, Value, Words};
use crate::database::{Session, Url};
use crate::time::timeout;
use crate::{Error, ErrorKind, Result};

/// Commands after which the server no longer sends one RESP2 reply for each command.
const STREAMING: [&str; 13] = [
    "SUBSCRIBE",
    "PSUBSCRIBE",
    "SSUBSCRIBE",
    "UNSUBSCRIBE",
    "PUNSUBSCRIBE",
    "SUNSUBSCRIBE",
    "MONITOR",
    "SYNC",
    "PSYNC",
    "REPLCONF",
    "CLIENT REPLY",
    "HELLO 3",
    "SCRIPT DEBUG",
];

/// A connection to Redis. It waits for as long as the server takes. Dropping a call before it ends closes it, as does
/// any error of the network, and it does not reconnect.
pub struct Connection {
    pub(super) session: Session,
    pub(super) reader: Reader,
}

impl Connection {
    /// Connects to `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, and logs in.
    pub async fn open(url: &str) -> Result<Self> {
        let Url { user, password, address, database, options } = Url::parse(url, &["redis"], 6379)?;
        if !options.is_empty() || !database.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(Url::fault("after the host comes only the number of a database"));
        } else if password.is_empty() && !user.is_empty() {
            return Err(Url::fault(
                "it has a user and no password; a password alone is written redis://:PASSWORD@HOST",
            ));
        }
        let mut login = Pipeline::new();
        if !password.is_empty() {
            login.push(("AUTH", (!user.is_empty()).then_some(user), password));
        }
        if !database.is_empty() {
            login.push(("SELECT", database));
        }
        let mut connection = Self { session: Session::open("Redis", &address).await?, reader: Reader::default() };
        let login = timeout(Session::LOGIN_TIME, connection.pipeline::<()>(&login)).await;
        login.map_err(|error| connection.session.explain(error))??;
        Ok(connection)
    }

    /// Sets the most bytes in one answer, by default 4 MiB. Each value counts for 32 more than its length.
    pub fn set_reply_size(&mut self, most: usize) {
        self.session.reply_size = most;
    }

    /// Runs any command that has one reply.
    pub async fn call<T: FromValue>(&mut self, command: impl Words) -> Result<T> {
        self.pipeline(&Pipeline::new().then(command)).await.and_then(only_reply)
    }

    /// Runs commands in one round trip. Their replies read as a tuple or a `Vec`, or as `()` to drop them.
    pub async fn pipeline<T: FromValue>(&mut self, pipeline: &Pipeline) -> Result<T> {
        let count = pipeline.heads().try_fold(0, |count, head| check(&head?).map(|()| count + 1))?;
        self.reader.weight = 0;
        T::from_value(Value::Array(self.exchange(pipeline, count).await?))
    }

    /// Turns the connection into one that gets what is published on these channels from now on.
    pub async fn subscribe(self, channels: impl Words) -> Result<Subscription> {
        Subscription::begin(self, ("SUBSCRIBE", channels)).await
    }

    /// Like [`subscribe`](Self::subscribe), for the channels that match these patterns.
    pub async fn subscribe_to_patterns(self, patterns: impl Words) -> Result<Subscription> {
        Subscription::begin(self, ("PSUBSCRIBE", patterns)).await
    }

    /// Whether the connection can take a command, as far as is known without sending one.
    pub fn is_open(&self) -> bool {
        self.session.is_ready()
    }

    pub(super) async fn exchange(&mut self, pipeline: &Pipeline, count: usize) -> Result<Vec<Value>> {
        let (exchange, mut replies) = (self.session.begin()?, Vec::new());
        let outcome = async {
            self.session.stream.write_all(&pipeline.0).await?;
            while replies.len() < count {
                replies.push(self.reply().await?);
            }
            Ok(())
        };
        let outcome = outcome.await;
        self.session.end(exchange, outcome).map(|()| replies)
    }

    /// Reads one reply. Cancel safe: dropping the future loses nothing.
    pub(super) async fn reply(&mut self) -> Result<Value> {
        let Session { stream, reply_size, .. } = &mut self.session;
        loop {
            let mut rest = stream.unread();
            let reply = self.reader.read(&mut rest, *reply_size)?;
            stream.advance(stream.unread().len() - rest.len());
            match reply {
                Some(reply) => return Ok(reply),
                None => stream.need_more().await?,
            }
        }
    }
}

/// An error of the server fails a single command, whatever its reply is read as.
pub(super) fn only_reply<T: FromValue>((reply,): (Value,)) -> Result<T> {
    T::from_value(reply.checked()?)
}

fn check(head: &Head<'_>) -> Result<()> {
    let Some(name) = STREAMING.into_iter().find(|name| head.is(name)) else { return Ok(()) };
    let cause = format!("{name} would change how the server replies; to subscribe, use `Connection::subscribe`");
    Err(Error::new(ErrorKind::Invalid, cause))
}
