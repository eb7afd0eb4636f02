//! The second version of the types, whose fields are in another order. `Entry` also has a new field.

#[path = "../../shape-old/src/diary.rs"]
mod diary;
#[path = "../../shape-old/src/till.rs"]
mod till;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Pay {
    gold: u64,
    gems: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Receipt {
    owed: u64,
    paid: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(default)]
    stars: u8,
    text: String,
    day: u8,
}

fn entry() -> Entry {
    Entry { stars: 5, text: "sun".into(), day: 4 }
}
