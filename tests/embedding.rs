//! The node as a library.

use std::sync::mpsc::channel;

use waspnest::Native;

use crate::setup::*;

#[test]
fn guests_call_a_native_actor_that_blocks_no_worker() {
    let ((entered, entries), (release, releases)) = (channel(), channel());
    let note = move |(text,): (String,)| {
        entered.send(text).unwrap();
        releases.recv().unwrap()
    };
    let native = Native::default()
        .method("note(String)", note)
        .method("notes() -> Vec<String>", |()| -> Result<(), &str> { panic!() });
    let place = prepare("a b", "[node]\nworkers = 1\nspare_threads = 0");
    let node = waspnest::Node::builder(place.path("")).unwrap().native("slow", native).start().unwrap();
    for outcome in [Ok(()), Err("out of paper")] {
        std::thread::scope(|scope| {
            let call = scope.spawn(|| node.call::<()>("a", "greet", ("slow",)));
            assert_has(entries.recv().unwrap(), "hello from");
            node.send("b", "note", ("free",)).unwrap();
            assert_eq!(node.call::<Vec<String>>("b", "notes", ()).unwrap()[0], "free");
            release.send(outcome).unwrap();
            assert_eq!(call.join().unwrap().map_err(|error| error.to_string()), outcome.map_err(String::from));
        });
    }
    let error = |method, args: Value| node.call::<()>("slow", method, args).unwrap_err().to_string();
    assert_has(error("note", json!([1])), "wrong arguments");
    assert_has(error("other", json!([])), "no method");
    assert_has(error("notes", json!([])), "panicked");
    wait_until("it to be gone", || error("note", json!([""])).contains("no such actor"));
}

#[test]
fn dropping_the_node_ends_its_native_actors_and_a_bad_signature_is_refused() {
    let (place, (sender, receiver)) = (prepare("", ""), channel());
    let start = |native| waspnest::Node::builder(place.path("")).unwrap().native("n", native).start();
    let bad = start(Native::default().method("add(n: i64)", |()| Ok::<(), String>(())));
    assert_has(bad.err().unwrap().to_string(), "is not a signature");
    drop(start(Native::default().method("tell()", move |()| sender.send(()))).unwrap());
    assert_eq!(receiver.try_recv(), Err(std::sync::mpsc::TryRecvError::Disconnected));
}
