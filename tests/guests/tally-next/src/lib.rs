//! The second version, whose state has another field.

#[path = "../../tally/src/tally.rs"]
mod tally;

const VERSION: u32 = 2;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Extra {
    added: Option<String>,
}
