//! The caller's side of the pool in `pools/postgres`.

use super::statement::{Rows, Statement, statements};
use super::{FromRow, Parameters, Transaction};
use crate::database::{Terms, pool_handle};
use crate::{Error, Reply, Result, This, protocol, system};

/// What the pool serves. A transaction is known by its caller and a number of that one's choosing, so a caller that
/// stops waiting for `begin` can still end it.
#[protocol]
pub trait PostgresPool {
    /// Runs a statement by itself.
    async fn run(this: This<Self>, terms: Terms, statement: Statement, reply: Reply<Result<Rows, Error>>);
    /// Sets a connection aside for a transaction.
    async fn begin(this: This<Self>, terms: Terms, number: u64, reply: Reply<Result<(), Error>>);
    /// Runs a statement in a transaction, which ends if the statement ends it.
    async fn step(&mut self, number: u64, statement: Statement, reply: Reply<Result<Rows, Error>>);
    /// Rolls a transaction back, if it has not ended.
    async fn abandon(&mut self, number: u64);
}

pool_handle!(PostgresPoolRef);

impl Pool {
    statements!(self: &Self);

    /// Begins a transaction, which has a connection to itself. The pool rolls it back if this actor ends, or if a
    /// statement or the pause between two outlasts the [`timeout`](Self::timeout).
    pub async fn begin(&self) -> Result<Transaction<'static>> {
        let lent = Lent { pool: self.clone(), number: system::random() };
        self.actor.begin(self.terms.clone(), lent.number).timeout(self.terms.patience()).await??;
        Ok(Transaction::lent(lent))
    }

    async fn run(&self, statement: Statement) -> Result<Rows> {
        self.actor.run(self.terms.clone(), statement).timeout(self.terms.patience()).await?
    }
}

/// A transaction that a pool keeps.
pub(super) struct Lent {
    pool: Pool,
    number: u64,
}

impl Lent {
    pub(super) async fn run(&self, statement: Statement) -> Result<Rows> {
        self.pool.actor.step(self.number, statement).timeout(self.pool.terms.patience()).await?
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // If this message is refused, the pool's timeout ends the transaction.
        _ = self.pool.actor.abandon(self.number).try_send();
    }
}
