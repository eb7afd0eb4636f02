//! One room. It puts what its members say in one order, and publishes that. It leaves memory when they have all left.

mod history;
mod members;
mod table;

use chat_protocol::{Line, MemberRef, Present, Room, TEXT_BYTES, Welcome, global, presence};
use serde::{Deserialize, Serialize};
use waspnest_sdk::prelude::*;
use waspnest_sdk::{Target, sender, system, time};

use crate::history::History;
use crate::members::Members;

const MAX_MEMBERS: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
struct Hall {
    last_line: u64,
    #[serde(skip)]
    name: String,
    /// If the actor ends, its members see that and join again.
    #[serde(skip)]
    members: Members,
    /// Whether a task is about to publish who is there.
    #[serde(skip)]
    has_news: bool,
    #[serde(skip)]
    history: History,
}

#[durable]
impl Durable for Hall {
    async fn activate(&mut self) -> Result<()> {
        self.open(durable::key()).await
    }
}

#[actor(Room)]
impl Actor for Hall {
    /// The name of a room that is not durable.
    type Args = Option<String>;

    async fn init(name: Option<String>) -> Result<Self> {
        let mut hall = Self::default();
        if let Some(name) = name {
            hall.open(name).await?;
        }
        Ok(hall)
    }

    async fn stop(&mut self) {
        self.history.store_the_rest().await;
    }
}

impl Hall {
    async fn open(&mut self, name: String) -> Result<()> {
        // Whoever asked for this room may never come.
        task::spawn(async {
            sleep(Duration::from_secs(10)).await;
            Self::this().with(Self::close_if_empty).await;
        });
        (self.history, self.name) = (History::load(name.clone()).await?, name);
        Ok(())
    }

    /// Telling each member of each change would make a crowd's arrival quadratic. So the larger the room, the more
    /// changes go in one message.
    fn announce_members(&mut self) {
        if !std::mem::replace(&mut self.has_news, true) {
            let pause = Duration::from_millis(50 + self.members.count() as u64 / 2);
            task::spawn(async move {
                sleep(pause).await;
                let announce = |hall: &mut Self| {
                    hall.has_news = false;
                    MemberRef::at(presence(&hall.name)).see(hall.members.present()).publish()
                };
                Self::this().with(announce).await
            });
        }
    }

    fn remove(&mut self, member: Address) {
        self.members.remove(member);
        self.announce_members();
        self.close_if_empty();
    }

    fn close_if_empty(&mut self) {
        if self.members.count() == 0 && !self.history.is_worth_waiting_for() {
            waspnest_sdk::exit();
        }
    }
}

impl Room for Hall {
    async fn join(&mut self, name: String) -> Result<Welcome> {
        let member = sender();
        if self.members.name(member).is_none() {
            if self.members.count() == MAX_MEMBERS {
                return Err("the room is full".into());
            }
            let watch = task::spawn(async move {
                _ = Target::from(member).watch().await;
                Self::this().with(|hall| hall.remove(member)).await;
            });
            self.members.add(member, name, watch);
            self.announce_members();
        }
        let ((lines, forgotten), present) = (self.history.recent(), self.members.present());
        let (is_stored, is_durable) = (self.history.is_stored(), durable::is_durable());
        Ok(Welcome { number: self.last_line, present, lines, forgotten, is_stored, is_durable })
    }

    async fn leave(&mut self) {
        self.remove(sender());
    }

    async fn say(&mut self, text: String) -> Result<()> {
        let name = self.members.name(sender()).ok_or("only a member can speak")?;
        if text.len() > TEXT_BYTES {
            return Err("the text is too long".into());
        }
        let time = time::wall_clock().duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let line = Line { id: (system::random() >> 11) as i64, time, name: name.clone(), text };
        MemberRef::at(global(&self.name)).hear(self.last_line + 1, line.clone()).publish()?;
        self.last_line += 1;
        self.history.add(self.last_line, line)
    }

    async fn present(&self) -> Present {
        self.members.present()
    }
}
