//! A game lobby. It logs players in at its gate, forwards each one's lines to an actor of their own,
//! and tells everyone who has moved ten times a second.

mod leaderboard;

use std::collections::BTreeMap;

use lobby_protocol::{Arrival, Lobby, LobbyRef};
use waspnest_sdk::Target;
use waspnest_sdk::net::{Connection, Framing, Gate};
use waspnest_sdk::prelude::*;

struct Seat {
    connection: Connection,
    place: (i32, i32),
    /// The player's steps since the last tick.
    steps: u32,
}

struct Hall(BTreeMap<String, Seat>);

#[actor(Lobby)]
impl Actor for Hall {
    type Args = String;

    async fn init(address: String) -> Result<Self> {
        let gate = Gate::bind(&address, Framing::Lines).await?;
        let gate = gate.frame_size(512)?.connections(1000)?.idle_timeout(Duration::from_secs(300))?;
        info!("listening on {}", gate.local_addr()?);
        task::spawn(async move {
            while let Ok(connection) = gate.accept().await {
                task::spawn(serve(connection));
            }
        });
        task::spawn(async {
            let mut ticks = interval(Duration::from_millis(100));
            loop {
                ticks.tick().await;
                Self::this().with(Self::tick).await;
            }
        });
        Ok(Self(BTreeMap::new()))
    }
}

async fn serve(connection: Connection) -> Result<()> {
    connection.send("name?").await?;
    let name = loop {
        let Some(line) = connection.receive().await? else { return Ok(()) };
        let name = String::from_utf8_lossy(&line).trim().to_string();
        match Hall::this().with(|hall| hall.seat(&name, &connection)).await {
            Ok(()) => break name,
            Err(advice) => connection.send(advice).await?,
        }
    };
    let played = play(&name, &connection).await;
    Hall::this().with(|hall| hall.unseat(&name)).await;
    played
}

async fn play(name: &str, connection: &Connection) -> Result<()> {
    let arrival =
        Arrival { name: name.into(), lobby: LobbyRef::at(waspnest_sdk::me()), connection: connection.forward()? };
    Target::spawn("player", arrival).await?;
    connection.closed().await;
    Ok(())
}

impl Hall {
    fn seat(&mut self, name: &str, connection: &Connection) -> Result<(), &'static str> {
        if !(1..=32).contains(&name.chars().count()) || !name.chars().all(char::is_alphanumeric) {
            return Err("a name has 1 to 32 letters and digits; name?");
        } else if self.0.contains_key(name) {
            return Err("that name is taken; name?");
        }
        self.0.insert(name.into(), Seat { connection: connection.clone(), place: (0, 0), steps: 0 });
        self.announce(&format!("joined {name}"));
        Ok(())
    }

    fn unseat(&mut self, name: &str) {
        if let Some(Seat { steps: steps @ 1.., .. }) = self.0.remove(name) {
            leaderboard::add(&[(name, steps)]);
        }
        self.announce(&format!("left {name}"));
    }

    fn tick(&mut self) {
        let (mut moves, mut steps) = (Vec::new(), Vec::new());
        for (name, seat) in &mut self.0 {
            if seat.steps > 0 {
                steps.push((name.as_str(), std::mem::take(&mut seat.steps)));
                moves.push(format!("{name} {} {}", seat.place.0, seat.place.1));
            }
        }
        if !moves.is_empty() {
            leaderboard::add(&steps);
            self.announce(&format!("moved {}", moves.join(", ")));
        }
    }

    /// A player who does not keep up is dropped, so nobody waits for them.
    fn announce(&self, line: &str) {
        for Seat { connection, .. } in self.0.values() {
            connection.try_send(line).unwrap_or_else(|_| connection.close());
        }
    }
}

impl Lobby for Hall {
    async fn step(&mut self, name: String, east: i32, north: i32) {
        if let Some(seat) = self.0.get_mut(&name) {
            seat.place = (seat.place.0.saturating_add(east), seat.place.1.saturating_add(north));
            seat.steps += 1;
        }
    }

    async fn say(&self, name: String, text: String) {
        self.announce(&format!("said {name} {}", text.replace(char::is_control, " ")));
    }

    async fn players(&self) -> BTreeMap<String, (i32, i32)> {
        self.0.iter().map(|(name, seat)| (name.clone(), seat.place)).collect()
    }

    async fn top(_: This<Self>) -> Result<Vec<(String, u64)>> {
        leaderboard::top().await
    }
}
