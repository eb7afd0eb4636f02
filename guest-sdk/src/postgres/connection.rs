//! One connection to a server.

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use super::login::{self, Key};
use super::statement::{Rows, Statement, statements};
use super::wire::{self, malformed};
use super::{FromRow, Parameters, Transaction};
use crate::database::{Session, VALUE_BYTES};
use crate::net::TcpStream;
use crate::time::timeout;
use crate::{Error, ErrorKind, Result, task};

/// A connection to PostgreSQL. It waits for as long as the server takes. Dropping a call before it ends cancels the
/// statement and closes the connection. An error of the network closes it too, and it does not reconnect.
pub struct Connection {
    session: Session,
    address: String,
    key: Key,
    is_in_transaction: bool,
    /// Whether the answer to a `ROLLBACK` is still to be read.
    is_rolling_back: bool,
}

impl Connection {
    /// Connects to `postgres://USER[:PASSWORD]@HOST[:PORT][/DATABASE]`, and logs in by SCRAM, MD5 or the plain
    /// password. After `?` can come `application_name` and `options`, as for `psql`.
    pub async fn open(url: &str) -> Result<Self> {
        let url = login::parse(url)?;
        let mut session = Session::open("PostgreSQL", &url.address).await?;
        let key = timeout(Session::LOGIN_TIME, login::log_in(&mut session, &url)).await.flatten();
        let key = key.map_err(|error| session.explain(error))?;
        Ok(Self { session, address: url.address, key, is_in_transaction: false, is_rolling_back: false })
    }

    /// Sets the most bytes in one result, by default 4 MiB. Each value counts for about 36 more than its text.
    pub fn set_reply_size(&mut self, most: usize) {
        self.session.reply_size = most;
    }

    statements!(self: &mut Self);

    /// Begins a transaction.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        self.script("BEGIN").await?;
        Ok(Transaction::on(self))
    }

    /// Whether the connection can take a statement, as far as is known without sending one.
    pub fn is_open(&self) -> bool {
        self.is_rolling_back || self.session.is_ready()
    }

    /// Whether a transaction was open after the last statement.
    pub fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    /// Resets the connection, so that it has no transaction, settings, temporary tables or locks.
    pub async fn reset(&mut self) -> Result<()> {
        if self.is_in_transaction {
            self.script("ROLLBACK").await?;
        }
        self.script("DISCARD ALL").await
    }

    /// Rolls back without waiting, for use in `Drop`. Closing the connection rolls back as well.
    pub(super) fn roll_back_now(&mut self) {
        if !std::mem::take(&mut self.is_in_transaction) {
            return;
        }
        let (Ok(exchange), Ok(bytes)) = (self.session.begin(), Statement::script("ROLLBACK").encode()) else { return };
        let is_written = self.session.stream.write_now(&bytes) == Ok(bytes.len());
        let written = is_written.then_some(()).ok_or_else(|| Error::new(ErrorKind::Closed, "it took no ROLLBACK"));
        self.is_rolling_back = self.session.end(exchange, written).is_ok();
    }

    /// Runs a statement on behalf of a pool.
    #[doc(hidden)]
    pub async fn run(&mut self, statement: Statement) -> Result<Rows> {
        let (bytes, keeps_rows) = (statement.encode()?, statement.parameters.is_some());
        drop(statement);
        let (exchange, mut running) = (self.session.begin()?, Running(Some((self.address.clone(), self.key))));
        let outcome = async {
            if std::mem::take(&mut self.is_rolling_back) {
                self.read(false).await??;
            }
            self.session.stream.write_all(&bytes).await?;
            self.read(keeps_rows).await
        };
        let outcome = outcome.await;
        if !matches!(outcome.as_ref().map_err(Error::kind), Err(ErrorKind::Limit | ErrorKind::Invalid)) {
            running.0 = None;
        }
        self.session.end(exchange, outcome)?
    }

    /// Reads until the server is ready again. The outer error is the connection's, and the inner the statement's.
    async fn read(&mut self, keeps_rows: bool) -> Result<Result<Rows>> {
        let (mut result, mut types, mut failure, mut weight) = (Rows::default(), Vec::new(), None, 0);
        loop {
            match wire::receive(&mut self.session).await? {
                (Message::RowDescription(body), _) if keeps_rows => {
                    let fields = body.fields().map(|field| Ok((field.name().to_string(), field.type_oid())));
                    (result.columns, types) = fields.unzip().map_err(malformed)?;
                }
                (Message::DataRow(body), len) if keeps_rows => {
                    weight += len + VALUE_BYTES * (types.len() + 1);
                    if weight > self.session.reply_size {
                        return Err(Session::too_large(self.session.reply_size));
                    }
                    result.rows.push(wire::row(&body, &types)?);
                }
                (Message::CommandComplete(body), _) => result.tag = body.tag().map_err(malformed)?.into(),
                (Message::ErrorResponse(body), _) => match wire::error(&body) {
                    (fatal, true) => return Err(fatal),
                    (error, false) => failure = Some(error),
                },
                (Message::CopyInResponse(_) | Message::CopyOutResponse(_), _) => {
                    return Err(Error::new(ErrorKind::Invalid, "this client cannot COPY from or to itself"));
                }
                (Message::ReadyForQuery(body), _) => {
                    self.is_in_transaction = body.status() != b'I';
                    return Ok(failure.map_or(Ok(result), Err));
                }
                _ => {}
            }
        }
    }
}

/// Cancels a statement when it is dropped. A busy server does not see that its client has gone, and would keep
/// its locks until the statement ends.
struct Running(Option<(String, Key)>);

impl Drop for Running {
    fn drop(&mut self) {
        let Some((address, (process, secret))) = self.0.take() else { return };
        task::spawn(async move {
            let mut request = BytesMut::new();
            frontend::cancel_request(process, secret, &mut request);
            TcpStream::connect(&address).await?.write_all(&request).await
        });
    }
}
