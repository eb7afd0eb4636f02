//! The first version of an actor that is upgraded.

mod tally;

const VERSION: u32 = 1;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Extra {}
