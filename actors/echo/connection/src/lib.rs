//! Sends back what one peer sends, and ends when that peer has.

use futures_util::io::copy_buf;
use waspnest_sdk::net::{Handover, TcpStream};
use waspnest_sdk::prelude::*;

struct Connection;

#[actor]
impl Actor for Connection {
    type Args = Handover<TcpStream>;

    async fn init(stream: Handover<TcpStream>) -> Result<Self> {
        let stream = stream.take()?;
        task::spawn(async move {
            let mut writer = stream.writer();
            if let Err(error) = copy_buf(stream, &mut writer).await {
                debug!("{error}");
            }
            waspnest_sdk::exit();
        });
        Ok(Self)
    }
}
