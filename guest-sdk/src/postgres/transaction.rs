//! Transactions: statements that commit or roll back together.

use super::pool::Lent;
use super::statement::{Rows, Statement, statements};
use super::{Connection, FromRow, Parameters};
use crate::{Error, ErrorKind, Result};

/// An open transaction. Dropping it rolls it back.
#[must_use = "dropping this rolls it back"]
pub struct Transaction<'a>(Place<'a>);

enum Place<'a> {
    Connection(&'a mut Connection),
    Pool(Lent),
}

impl<'a> Transaction<'a> {
    pub(super) fn on(connection: &'a mut Connection) -> Self {
        Self(Place::Connection(connection))
    }

    pub(super) fn lent(lent: Lent) -> Self {
        Self(Place::Pool(lent))
    }

    statements!(self: &mut Self);

    /// Commits the transaction. If one of its statements has failed, it is rolled back instead, and the code is
    /// `25P02`.
    pub async fn commit(mut self) -> Result<()> {
        if self.run(Statement::script("COMMIT")).await?.tag != "COMMIT" {
            return Err(Error::new(
                ErrorKind::Database,
                "25P02 the transaction was rolled back, since a statement failed",
            ));
        }
        Ok(())
    }

    /// Rolls the transaction back, and waits until that is done.
    pub async fn roll_back(mut self) -> Result<()> {
        self.script("ROLLBACK").await
    }

    async fn run(&mut self, statement: Statement) -> Result<Rows> {
        match &mut self.0 {
            Place::Connection(connection) if connection.is_in_transaction() => connection.run(statement).await,
            Place::Connection(_) => Err(Error::new(ErrorKind::Closed, "the transaction has ended")),
            Place::Pool(lent) => lent.run(statement).await,
        }
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if let Place::Connection(connection) = &mut self.0 {
            connection.roll_back_now();
        }
    }
}
