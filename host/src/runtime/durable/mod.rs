//! Runs durable actors. `durable` has their rules, and here those meet instances, mailboxes and sockets.
//!
//! An activation is an actor like any other, with an address of its own. Its key's name leads to it until all that it has
//! committed is settled, so a node never has two of one key. Start reading at `turn.rs`.

mod activation;
mod effects;
mod ending;
mod eviction;
mod keys;
mod turn;

pub(super) use self::activation::Activation;
pub(super) use self::effects::{Deferred, Effect};
pub use self::eviction::{deactivate, rebalance, review};
pub use self::keys::Keys;
pub(super) use self::turn::{take_turn, takes_mail};
