//! Listens, and starts an actor for each connection.

use waspnest_sdk::Target;
use waspnest_sdk::net::{TcpListener, TcpStream};
use waspnest_sdk::prelude::*;

#[protocol]
pub trait Echo {
    /// Where it listens, which tells the port if it was given as 0.
    async fn address(&self) -> String;
}

struct Server(std::net::SocketAddr);

#[actor(Echo)]
impl Actor for Server {
    type Args = String;

    async fn init(address: String) -> Result<Self> {
        let listener = TcpListener::bind(&address).await?;
        let address = listener.local_addr()?;
        info!("listening on {address}");
        task::spawn(async move {
            while let Ok(stream) = listener.accept().await {
                if let Err(error) = start_connection(stream).await {
                    warn!("refused a connection: {error}");
                }
            }
        });
        Ok(Self(address))
    }
}

async fn start_connection(stream: TcpStream) -> Result<Target> {
    let stream = stream.hand_over()?;
    // If no actor starts, taking the stream back closes it at once.
    Target::spawn("connection", &stream).await.inspect_err(|_| drop(stream.take()))
}

impl Echo for Server {
    async fn address(&self) -> String {
        self.0.to_string()
    }
}
