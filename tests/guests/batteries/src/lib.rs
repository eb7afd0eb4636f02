//! A guest that uses the SDK's protocols as the tests tell it. Each module is one protocol.

mod keys;
mod tables;
mod web;

use waspnest_sdk::prelude::*;
use waspnest_sdk::{http, postgres, redis};

use crate::keys::Keys;
use crate::tables::Tables;
use crate::web::Web;

#[derive(Default)]
pub struct User {
    client: http::Client,
    redis: Option<redis::Connection>,
    postgres: Option<postgres::Connection>,
    transaction: Option<postgres::Transaction<'static>>,
}

#[actor(Keys, Tables, Web)]
impl Actor for User {
    type Args = ();

    async fn init((): ()) -> Result<Self> {
        Ok(Self::default())
    }
}

/// A reply that keeps the error's kind, in words.
type Told<T> = Result<T, String>;

fn told<T>(result: Result<T>) -> Told<T> {
    result.map_err(|error| format!("{:?}: {error}", error.kind()))
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}
