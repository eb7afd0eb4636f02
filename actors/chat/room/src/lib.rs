//! One room. It puts what its members do in one order, and publishes that. It ends when they have all left.

mod history;

use std::collections::BTreeMap;

use chat_protocol::{Event, Line, MemberRef, Room, TEXT_BYTES, Welcome, global};
use waspnest_sdk::prelude::*;
use waspnest_sdk::task::Task;
use waspnest_sdk::{Target, sender, system, time};

use crate::history::History;

const MOST_MEMBERS: usize = 10_000;

struct Hall {
    topic: MemberRef,
    last_event: u64,
    /// Each with the task that waits for its end.
    members: BTreeMap<Address, (String, Task<()>)>,
    history: History,
}

#[actor(Room)]
impl Actor for Hall {
    type Args = String;

    async fn init(room: String) -> Result<Self> {
        // Whoever asked for this room may never come.
        task::spawn(async {
            sleep(Duration::from_secs(10)).await;
            Self::this().with(Self::close_if_empty).await;
        });
        let topic = MemberRef::at(global(&room));
        Ok(Self { topic, last_event: 0, members: BTreeMap::new(), history: History::load(room).await })
    }

    async fn stop(&mut self) {
        self.history.store_the_rest().await;
    }
}

impl Hall {
    fn publish(&mut self, event: Event) -> Result<u64> {
        self.topic.hear(self.last_event + 1, event).publish()?;
        self.last_event += 1;
        Ok(self.last_event)
    }

    fn remove(&mut self, member: Address) {
        if let Some((name, watch)) = self.members.remove(&member) {
            watch.cancel();
            _ = self.publish(Event::Left(name));
            self.close_if_empty();
        }
    }

    fn close_if_empty(&mut self) {
        if self.members.is_empty() && self.history.is_settled() {
            waspnest_sdk::exit();
        }
    }

    fn names(&self) -> Vec<String> {
        self.members.values().map(|(name, _)| name.clone()).collect()
    }
}

impl Room for Hall {
    async fn join(&mut self, name: String) -> Result<Welcome> {
        let member = sender();
        if !self.members.contains_key(&member) {
            if self.members.len() == MOST_MEMBERS {
                return Err("the room is full".into());
            }
            self.publish(Event::Joined(name.clone()))?;
            let watch = task::spawn(async move {
                _ = Target::from(member).watch().await;
                Self::this().with(|hall| hall.remove(member)).await;
            });
            self.members.insert(member, (name, watch));
        }
        let (lines, forgotten) = self.history.recent();
        Ok(Welcome {
            number: self.last_event,
            members: self.names(),
            lines,
            forgotten,
            is_stored: self.history.is_stored(),
        })
    }

    async fn leave(&mut self) {
        self.remove(sender());
    }

    async fn say(&mut self, text: String) -> Result<()> {
        let (name, _) = self.members.get(&sender()).ok_or("only a member can speak")?;
        if text.len() > TEXT_BYTES {
            return Err("the text is too long".into());
        }
        let time = time::wall_clock().duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let line = Line { id: (system::random() >> 11) as i64, time, name: name.clone(), text };
        let number = self.publish(Event::Said(line.clone()))?;
        self.history.add(number, line);
        Ok(())
    }

    async fn members(&self) -> Vec<String> {
        self.names()
    }
}
