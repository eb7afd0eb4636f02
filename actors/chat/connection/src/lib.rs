//! One client. It gets the page over HTTP, or opens a WebSocket and takes a seat in a room.

mod pages;
mod seat;

use chat_protocol::{Line, Member, PATIENCE, Present, TEXT_BYTES};
use waspnest_sdk::http::{Connection, Limits, Message, StatusCode, WebSocket, text};
use waspnest_sdk::net::{Handover, TcpStream};
use waspnest_sdk::prelude::*;
use waspnest_sdk::time::Instant;
use waspnest_sdk::topics;

use crate::pages::{Route, route};
use crate::seat::{Seat, TRY_AGAIN_LATER};

/// A client can say this much a second, after a burst of two seconds' worth. The rest waits in TCP's buffers, so
/// nobody can flood the others out of a room.
const BYTES_A_SECOND: u32 = 256 << 10;
const BURST: Duration = Duration::from_secs(2);

/// The overhead that each message is charged beyond its text.
const MESSAGE_BYTES: usize = 128;

const UNSUPPORTED_DATA: u16 = 1003;

struct Client(Option<Seat>);

#[actor(Member)]
impl Actor for Client {
    type Args = Handover<TcpStream>;

    async fn init(stream: Handover<TcpStream>) -> Result<Self> {
        let mut limits = Limits::default();
        limits.body = TEXT_BYTES;
        let connection = Connection::new(stream.take()?, limits);
        task::spawn(async {
            serve(connection).await.unwrap_or_else(|error| debug!("{error}"));
            waspnest_sdk::exit();
        });
        Ok(Self(None))
    }

    async fn stop(&mut self) {
        if let Some(seat) = &self.0 {
            seat.see_off().await;
        }
    }
}

impl Member for Client {
    async fn hear(&mut self, number: u64, line: Line) {
        self.0.iter_mut().for_each(|seat| seat.hear(number, &line));
    }

    async fn see(&mut self, present: Present) {
        self.0.iter_mut().for_each(|seat| seat.see(&present));
    }
}

async fn serve(mut connection: Connection) -> Result<()> {
    while let Some(request) = connection.request().await? {
        let visit = match route(&request) {
            Route::Page(response) => {
                connection.respond(response).await?;
                continue;
            }
            Route::Room(visit) => visit,
        };
        connection.check_upgrade(&request).await?;
        // A client is a member by the time that its socket opens. The room's lines wait in the mailbox until the seat
        // is ready for them.
        let enter = async move |client: &mut Client| {
            let (room, welcome) = match visit.join().await {
                Ok(joined) => joined,
                Err(error) => {
                    connection
                        .respond(text(StatusCode::SERVICE_UNAVAILABLE, format!("the room cannot be joined: {error}\n")))
                        .await?;
                    return Err(error);
                }
            };
            let socket = connection.upgrade(&request).await?;
            client.0 = Some(Seat::new(visit, socket.clone(), room, welcome));
            Ok(socket)
        };
        let socket = Client::this().alone(enter).await?;
        task::spawn(async {
            loop {
                topics::gap().await;
                rejoin().await;
            }
        });
        return listen(&socket).await;
    }
    Ok(())
}

/// Rejoins after the room has ended, or after some of its messages were lost.
async fn rejoin() {
    let rejoin = async |client: &mut Client| {
        if let Some(seat) = &mut client.0 {
            seat.rejoin().await;
        }
    };
    Client::this().alone(rejoin).await;
}

/// Passes what the client says on to its room.
async fn listen(socket: &WebSocket) -> Result<()> {
    let mut paid_until = Instant::now();
    while let Some(message) = socket.receive().await? {
        let Message::Text(text) = message else {
            socket.close(UNSUPPORTED_DATA, "this chat takes only text").await;
            break;
        };
        // JSON has six bytes for a control character.
        let bytes = MESSAGE_BYTES + text.len() + 5 * text.matches(char::is_control).count();
        paid_until = paid_until.max(Instant::now()) + Duration::from_secs(bytes as u64) / BYTES_A_SECOND;
        if paid_until > Instant::now() + BURST {
            sleep((paid_until - Instant::now()).saturating_sub(BURST)).await;
        }
        let Some(room) = Client::this().with(|client| client.0.as_ref().map(Seat::room)).await else { break };
        if let Err(error) = room.say(text).timeout(PATIENCE).await {
            socket.close(TRY_AGAIN_LATER, "the room may not have got the last message").await;
            return Err(error);
        }
    }
    Ok(())
}
