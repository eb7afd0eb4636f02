//! Runs a node inside this program, beside a native actor that blocks.
//!
//! `cargo run --example embed actors/counter`

use std::io::Write;
use std::time::Duration;

use waspnest::{Native, Node};

fn main() -> Result<(), waspnest::Error> {
    let printer = Native::default().method("note(String)", |(text,): (String,)| {
        // A guest could not wait like this. The workers go on meanwhile.
        std::thread::sleep(Duration::from_millis(10));
        writeln!(std::io::stdout(), "printed: {text}")
    });
    let application = std::env::args().nth(1).unwrap_or("actors/counter".into());
    let node = Node::builder(application)?.native("printer", printer).start()?;

    let total: i64 = node.call("counter", "add", (5,))?;
    node.call("printer", "note", (format!("the total is {total}"),))
}
