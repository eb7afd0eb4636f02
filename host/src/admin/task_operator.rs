//! The operator's calls and messages, for an async task. They work as those of [`Operator`] do, and block no thread.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::operator::{self, Operator};
use crate::actor::address::Target;
use crate::actor::envelope::{CallId, Envelope, Payload};
use crate::actor::failure::Outcome;
use crate::cluster::Query;
use crate::delivery::{Awaiting, Sender};

#[derive(Clone, Copy)]
pub struct TaskOperator(pub(super) Operator);

impl TaskOperator {
    pub async fn call(self, to: Target<'_>, request: Payload<'_>) -> Outcome<Envelope> {
        self.ask(|from, call| self.0.post_request(from, call, to, request)).await
    }

    pub async fn send(self, to: Target<'_>, message: Payload<'_>) -> Outcome {
        self.query(to, Query::Send(message.format), message.body).await.map(drop)
    }

    pub async fn methods(self, of: Target<'_>) -> Outcome<String> {
        self.query(of, Query::Methods, &[]).await.map(|reply| String::from_utf8_lossy(&reply.body).into())
    }

    async fn query(self, about: Target<'_>, query: Query, body: &[u8]) -> Outcome<Envelope> {
        self.ask(|from, call| self.0.runtime.delivery().commands().query(from, call, about, query, body)).await
    }

    async fn ask(self, begin: impl Fn(Sender<'_>, CallId) -> Outcome<Awaiting>) -> Outcome<Envelope> {
        let (delivery, timeout, began) = (self.0.runtime.delivery(), self.0.call_timeout(), Instant::now());
        // An instant cannot be as far off as a manifest's longest time.
        let deadline = began + timeout.min(Duration::from_secs(1 << 30));
        loop {
            let mut waiter = delivery.waiters.add_task();
            let outcome = match begin(self.0.sender(), waiter.ticket.call) {
                Err(failure) => Err(failure),
                Ok(awaiting) => match timeout_at(deadline, waiter.answer()).await {
                    Ok(Some(answer)) => operator::read_answer(answer),
                    _ => {
                        delivery.withdraw(waiter.ticket, awaiting);
                        Err(operator::timed_out(timeout))
                    }
                },
            };
            match operator::retry_pause(&outcome, began.elapsed(), timeout) {
                Some(pause) => sleep(pause).await,
                None => return outcome,
            }
        }
    }
}
