//! Both sides of the self-describing protocol. The crate that includes this file declares `Entry`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use waspnest_sdk::prelude::*;

use crate::till::Seen;
use crate::{Entry, Pay};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Event {
    Joined { name: String },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Id {
    Number(u32),
    Text(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Rich {
    event: Event,
    ids: Vec<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    author: Option<Address>,
    #[serde(flatten)]
    rest: Value,
}

#[protocol(self_describing)]
pub trait Diary {
    async fn write(&mut self, entry: Entry) -> Entry;
    async fn rich(&self, rich: Rich) -> Rich;
    async fn pages(&self) -> u32;
    /// Calls a method of another diary.
    async fn drive_diary(this: This<Self>, to: String, method: String) -> Result<String>;
}

impl Diary for Seen {
    async fn write(&mut self, entry: Entry) -> Entry {
        self.0.push(format!("{entry:?}"));
        entry
    }

    async fn rich(&self, rich: Rich) -> Rich {
        rich
    }

    async fn pages(&self) -> u32 {
        self.0.len() as u32
    }

    async fn drive_diary(_: This<Self>, to: String, method: String) -> Result<String> {
        let to = DiaryRef::at(to);
        let (event, ids) = (Event::Joined { name: "ann".into() }, vec![Id::Number(1), Id::Text("b".into())]);
        let rich = Rich { event, ids, author: None, rest: json!({"more": [1.5, null]}) };
        Ok(match &*method {
            "write" => format!("{:?}", to.write(crate::entry()).await?),
            "rich" => json!(to.rich(rich).await?).to_string(),
            _ => to.pages().await?.to_string(),
        })
    }
}

#[actor(crate::till::Till, Diary)]
impl Actor for Seen {
    type Args = Option<Pay>;

    async fn init(pay: Option<Pay>) -> Result<Self> {
        Ok(Self::start(pay))
    }
}
