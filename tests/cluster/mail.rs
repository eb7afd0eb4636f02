//! Messages, calls and watches between nodes.

use super::*;

#[test]
fn every_command_works_on_an_address_of_another_node() {
    let nats = Server::nats("");
    let [a, b] = cluster(&nats, LONG_LEASE);
    let counter = b.ok("spawn counter 5");
    a.ok(&format!("send {counter} add 2"));
    assert_eq!(a.call(&format!("{counter} add 1")), 8);
    assert_has(a.error(&format!("call {counter} ad 1")), "add");
    assert_has(a.ok(&format!("describe {counter}")), "slow_total");
    assert_has(a.error(&format!("trace {counter}")), &format!("is on the node {}", id(&b)));
    a.ok(&format!("signal {} 7", address(&b, "p")));
    b.await_log("signal 7");
    a.ok(&format!("kill {counter}"));
    assert_has(a.error(&format!("call {counter} total")), "no such actor");
    assert_eq!(b.stat("actors"), 2);
}

#[test]
fn a_reference_works_wherever_it_travels_and_names_its_sender() {
    let nats = Server::nats("");
    let [a, b, c] = cluster(&nats, LONG_LEASE);
    let [via, to] = [&b, &c].map(|node| address(node, "p"));
    a.call(&format!("p introduce {via} {to}"));
    assert_eq!(c.call("p notes"), json!([format!("hello from {via}")]));
    assert_eq!(a.call("p nodes"), members(&a).iter().map(|member| member["id"].clone()).collect::<Value>());
    assert_eq!(a.call(&format!("p node_of {to}")), id(&c));
}

#[test]
fn a_million_messages_cross_in_order() {
    let nats = Server::nats("");
    let [a, b] = cluster(&nats, LONG_LEASE);
    let count = many(1_000_000);
    a.call(&format!("p stream {} {count} --timeout 2min", address(&b, "p")));
    wait_until("the last message", || await_answer(&b, "p streams") == json!([count]));
    assert_eq!(b.stat("dead_letters"), 0);
}

#[test]
fn many_senders_into_a_small_mailbox_lose_and_reorder_nothing() {
    let nats = Server::nats("");
    let [a, b] = cluster(&nats, &format!("limits.mailbox = 8\n{LONG_LEASE}"));
    a.call(&format!("p fan_in {} 8 {} --timeout 2min", address(&b, "p"), many(20_000)));
    wait_until("the last message", || await_answer(&b, "p streams") == json!(vec![many(20_000); 8]));
}

#[test]
fn a_message_above_the_payload_limit_of_the_server_arrives_whole() {
    let nats = Server::nats("max_payload: 4096");
    let [a, b] = cluster(&nats, LONG_LEASE);
    let mirror = b.ok("spawn @/actors/mirror/mirror.wat");
    assert_eq!(a.call(&format!("p call_raw {mirror} 3000000 --timeout 1min")), 3_000_000);
    assert_has(a.error(&format!("call p call_raw {mirror} 5000000")), "message_size");
    assert_eq!(a.call(&format!("p call_raw {mirror} 1")), 1);
    assert!(!a.log().contains("broke") && !b.log().contains("broke"));
}

#[test]
fn a_slow_receiver_holds_up_only_those_who_send_to_it() {
    let nats = Server::nats("");
    let [a, b] = cluster(&nats, &format!("limits.mailbox = 10\n{LONG_LEASE}"));
    let (held, slow) = (hold(&b, "p"), address(&b, "p"));
    let mut sent = 0;
    wait_until("the credit to run out", || {
        let flood = a.call(&format!("p flood {slow} 1000"));
        assert_says(flood[1].clone(), "MailboxFull");
        sent += flood[0].as_u64().unwrap();
        flood[0] == 0 && b.actor("p")["mailbox"] == 10
    });
    assert!((10..300).contains(&sent), "{sent}");
    assert_says(a.call(&format!("p note_within {slow} {} 50", "late".repeat(1000))), "TimedOut");
    assert_eq!(a.call(&format!("p call_alone null {} 60000", address(&b, "gate"))), "ok");
    b.call("gate release 1");
    held.json();
    wait_until("all that was sent", || await_answer(&b, "p notes") == json!(vec!["x".repeat(1000); sent as usize]));
}

#[test]
fn callers_and_watchers_on_another_node_learn_the_cause_of_a_death() {
    let nats = Server::nats("");
    let [a, b] = cluster(&nats, LONG_LEASE);
    let gate = address(&b, "gate");
    assert_says(a.call(&format!("p wait {gate} 1 50")), "TimedOut");
    b.call("gate release 1");
    a.call(&format!("p keep_watch {gate}"));
    let waiting = a.begin(&format!("call p wait {gate} 3 600000 --timeout 2min"));
    b.await_call("gate deferred", json!(3));
    b.ok("send gate give_up tired");
    let ends = waiting.json().to_string();
    assert_eq!((ends.matches("Died").count(), ends.matches("tired").count()), (3, 3), "{ends}");
    await_note(&a, "p", &format!("Some({gate}) Failed: tired"));
    a.call(&format!("p keep_watch {gate}"));
    await_note(&a, "p", &format!("Some({gate}) Absent"));
    assert_eq!(a.call("p notes").as_array().unwrap().len(), 2);
}

#[test]
fn a_lost_packet_breaks_the_link_before_anything_later_is_delivered() {
    let nats = Server::nats("");
    let wire = Relay::to(nats.address());
    let [a, b] =
        [wire.address(), nats.address()].map(|server| member(&server, "p", "[cluster]\nlease = '20s'").run(""));
    await_members(&[&a, &b]);
    let (from, to) = (address(&a, "p"), address(&b, "p"));
    b.call(&format!("p keep_watch {from}"));
    let note = |text: &str| a.call(&format!("p note_within {to} {text} 60000"));
    note("before");
    await_note(&b, "p", "before");
    note(Relay::POISON);
    wait_until("a later message", || note("after") == "ok" && b.call("p notes").to_string().contains("after"));
    let notes = b.call("p notes");
    assert_eq!((&notes[0], &notes[2]), (&json!("before"), &json!("after")), "{notes}");
    assert_says(notes[1].clone(), "NodeDown");
}

#[test]
fn a_stop_comes_behind_the_messages_that_wait_for_room() {
    let nats = Server::nats("");
    let slow = "[[actor]]\nname = 'slow'\nmodule = 'probe'\nlimits = { mailbox = 1, stop_timeout = '10min' }";
    let [a, b] = cluster(&nats, &format!("grants.kill = ['slow']\n{slow}\n{LONG_LEASE}"));
    let (held, slow) = (hold(&b, "slow"), address(&b, "slow"));
    a.begin_with(&format!("call p tell {slow}"), json!([["one", "two", "three"]])).json();
    a.call(&format!("p stop_other {slow}"));
    a.call(&format!("{} release 1", address(&b, "gate")));
    held.json();
    b.await_log(r#"stopped with ["one", "two", "three"]"#);
}

#[test]
fn all_that_another_node_has_sent_with_success_is_in_the_last_checkpoint() {
    let nats = Server::nats("");
    let more = format!("[node]\ncheckpoint = 'state'\nstop_timeout = '4s'\n{LONG_LEASE}");
    let [a, mut b] = cluster(&nats, &more);
    ["x", "y"].iter().for_each(|name| crate::checkpoints::spawn_heavy(&b, name, 60));
    let sending = a.begin(&format!("call p send_until_refused {} --timeout 2min", address(&b, "p")));
    wait_until("mail to flow", || b.call("p streams") != json!([]));
    b.ok("stop");
    b.await_end();
    let (sent, b) = (sending.json(), b.run(""));
    assert_says(sent[1].clone(), "NodeDown");
    assert_eq!(await_answer(&b, "p streams"), json!([sent[0]]));
}
