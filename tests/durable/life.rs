//! Keys, the map, sockets, limits, and the ways in which a durable actor comes and goes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use super::*;

#[test]
fn a_key_is_any_short_text_and_no_other_actor_can_take_its_name() {
    on_both("", |node| {
        let mut client = client(&node);
        let long = "é".repeat(128);
        let keys = ["", "\0", " a/b//", "'; --", "@x", "\u{1b}[2J", &long];
        for key in keys {
            let path: String = key.bytes().map(|byte| format!("%{byte:02X}")).collect();
            assert_eq!(client.post(&format!("/call/vault/{path}/key"), &json!([]), None).unwrap(), (200, json!(key)));
        }
        let mut sorted = keys;
        sorted.sort();
        assert_eq!(node.begin("store keys vault --json").json(), json!(sorted));
        assert_eq!(node.ok("store keys vault @"), "@x");
        assert!(!(node.ok("store keys vault") + &node.ok("ps")).contains('\u{1b}'));
        assert_has(node.error("store keys nothing"), "the durable modules are: account, vault");
        assert_has(node.error(&format!("call vault/{long}x notes")), "at most 256 bytes");
        assert_has(node.error("spawn plain --name vault/free"), "belongs to a durable module");
        assert_has(node.error("spawn vault"), "nobody spawns a durable actor");
        assert_eq!(node.call("vault/a try_name_and_child").to_string().matches("a durable actor").count(), 2);
    });
}

#[test]
fn neither_a_look_nor_a_refused_call_makes_a_key_or_uses_an_idempotency_key() {
    let node = start("");
    assert_has(node.ok("describe account/a"), "transfer");
    let mut client = client(&node);
    assert_eq!(client.post("/call/account/a/other", &json!([]), None).unwrap().0, 404);
    assert_eq!(client.post("/call/account/a/add", &json!(["5"]), Some("k")).unwrap().0, 400);
    assert_has(node.error("call account balance"), "name a key, as in account/KEY");
    node.ok("kill account/a");
    assert_has(node.error("state account/a"), "account/a has no stored state");
    assert_eq!(node.ok("store keys account --json"), "[]");
    assert_eq!(client.post("/call/account/a/add", &json!([5]), Some("k")).unwrap(), (200, json!(5)));
    assert_eq!(node.ok("store keys account"), "a");
}

#[test]
fn the_state_of_an_upgradable_actor_is_shown_too() {
    let node = crate::setup::prepare("p", "[[actor]]\nname = 'counter'\nargs = [7]").run("");
    assert_eq!((&*node.ok("state counter"), node.call("counter add 1")), ("7", json!(8)));
    assert_has(node.error("state p"), "neither durable nor upgradable");
    assert_has(node.error("store parked"), "no durable module");
    assert!(!node.path("waspnest.db").exists());
}

#[test]
fn a_map_is_read_in_order_in_both_directions_with_the_writes_of_the_open_turn() {
    on_both("limits.message_size = '100 KiB'", |node| {
        let keys: Vec<i64> = (-150..150).collect();
        node.begin_with("call vault/a put", json!([keys, 3000])).json();
        let node = crash(node);
        let scan = |args: Value| node.begin_with("call vault/a scan", args).json();
        assert_eq!(scan(json!([[], [], 0, 0, 1000])), json!(keys));
        assert_eq!(scan(json!([[], [], -200, 200, -1000])), json!(keys.iter().rev().collect::<Vec<_>>()));
        assert_eq!(scan(json!([[-1], [500], -2, 2, 10])), json!([-2, 0, 1]));
        assert_eq!(scan(json!([keys[..290], [-500], -1000, 1000, 3])), json!([-500, 140, 141]));
        assert_eq!(scan(json!([[149], [], -1000, 1000, -2])), json!([500, 148]));
        assert_eq!(
            [node.call("vault/a get 500"), node.call("vault/a get 0"), node.call("vault/b get 500")],
            [json!("500"), Value::Null, Value::Null]
        );
    });
}

#[test]
fn each_limit_refuses_by_name_and_nothing_is_lost() {
    let limits = "limits = { state_size = '1 KiB', entry_size = '2 KiB', map_size = '12 KiB', turn_size = '8 KiB', reminders = 2 }";
    on_both(limits, |node| {
        node.call("vault/a note kept");
        let refused = |words: &str, limit: &str| {
            assert_has(node.error(&format!("call vault/a {words}")), &format!("over the limit `{limit}`"))
        };
        refused("pad 2000", "state_size");
        refused("put [1] 3000", "entry_size");
        refused("put [1,2,3,4,5] 2000", "turn_size");
        refused("send_many vault/b 1000", "turn_size");
        node.call("vault/a put [4,5] 2000");
        node.ok("kill vault/a");
        refused("put [6] 2000", "map_size");
        node.call("vault/a scan [1] [] 0 0 0");
        node.call("vault/a put [6] 2000");
        ["x", "y", "y"].iter().for_each(|name| _ = node.call(&format!("vault/a remind {name} 3600000 null")));
        node.ok("kill vault/a");
        refused("remind z 3600000 null", "reminders");
        node.call("vault/a cancel x");
        node.call("vault/a remind z 3600000 null");
        assert_eq!(notes(&node, "vault/a"), ["kept"]);
    });
}

#[test]
fn deleting_an_actor_removes_its_state_map_and_reminders() {
    on_both("", |node| {
        ["note old", "put [1] 0", "remind tick 0 10"]
            .iter()
            .for_each(|words| _ = node.call(&format!("vault/a {words}")));
        assert_eq!(node.call("vault/a delete"), "deleted");
        node.call("vault/b remind later 1200 null");
        await_stored(&node, "vault/b", json!(["later"]));
        assert_eq!(node.ok("store keys vault"), "b");
        assert_eq!((notes(&node, "vault/a"), node.call("vault/a get 1")), (vec![], Value::Null));
    });
}

#[test]
fn an_idle_actor_is_evicted_after_its_stop_unless_something_waits_for_it() {
    let node = start("limits.evict_after = '500ms'");
    node.call("vault/pinned subscribe");
    let address = node.call("vault/pinned address");
    node.call("vault/a note_stop");
    await_stored(&node, "vault/a", json!(["stopped"]));
    node.await_stat("active", 1);
    assert_eq!(node.call("vault/pinned address"), address);
    node.ok("signal vault/a 7");
    await_stored(&node, "vault/a", json!(["stopped", "signal 7"]));
    node.call("vault/pinned exit");
    node.await_stat("active", 0);
    assert_eq!(notes(&node, "vault/pinned"), ["exited"]);
    node.call("vault/pinned note_stop");
    node.ok("stop");
    assert_eq!(notes(&crash(node), "vault/pinned"), ["exited", "stopped"]);
}

#[test]
fn more_keys_than_fit_in_memory_all_work() {
    for shortage in
        ["[node]\nactive = 20", "[node]\nactors = 40", "limits.family_memory = '4 MiB'", "[node]\nmemory = '6 MiB'"]
    {
        let node = start(shortage);
        std::thread::scope(|scope| {
            for thread in 0..8 {
                let mut client = client(&node);
                scope.spawn(move || {
                    for (count, key) in (1..=2).flat_map(|count| (0..60).map(move |key| (count, key))) {
                        let answer = client.post(&format!("/call/vault/{thread}.{key}/note"), &json!(["x"]), None);
                        assert_eq!(answer.unwrap(), (200, json!(count)), "{shortage}");
                    }
                });
            }
        });
        assert!(node.stat("active") < 50, "{shortage}");
    }
}

#[test]
fn messages_keep_their_order_through_evictions_kills_and_a_full_mailbox() {
    let node = start("limits.mailbox = 10");
    hang(&node, "vault/b");
    node.call("vault/a send_many vault/b 500");
    node.ok("kill vault/b");
    await_stored(&node, "vault/b", json!((0..500).map(|number| number.to_string()).collect::<Vec<_>>()));
    let node = start("limits.evict_after = '1ms'");
    let (mut client, mut sent) = (client(&node), Vec::new());
    for number in 0..600 {
        let (method, args) =
            if number % 7 == 0 { ("picky", json!(["panic"])) } else { ("note", json!([number.to_string()])) };
        assert_eq!(client.post(&format!("/send/vault/a/{method}"), &args, None).unwrap().0, 202);
        sent.extend((method == "note").then(|| number.to_string()));
    }
    assert_eq!(notes(&node, "vault/a"), sent);
}

#[test]
fn a_start_that_awaits_for_ever_ends_and_counts_as_a_try() {
    let node = start("limits = { time = '400ms', call_timeout = '100ms', tries = 1 }");
    assert_has(
        node.error("call vault/stuck notes"),
        "cannot activate vault/stuck: it ended by a limit: its start has taken",
    );
    node.call(r#"vault/a mail vault/stuck ["x"]"#);
    await_parked(&node, 1);
}

#[test]
fn an_actor_that_kills_itself_at_each_start_is_not_activated_for_ever() {
    let node = start("limits.tries = 1");
    node.begin("call vault/self-killing notes").output();
    // With its state stored, a start has nothing to commit, and so the kill comes before the mail.
    assert_has(node.error("call vault/self-killing notes"), "times before it got to its mail");
    node.call(r#"vault/a mail vault/self-killing ["x"]"#);
    await_parked(&node, 1);
    node.await_stat("active", 0);
}

#[test]
fn a_stop_that_leaves_a_durable_actors_mail_unhandled_says_so() {
    let node = start("limits.mailbox = 4\n[node]\ncheckpoint = 'saved'\nstop_timeout = '4s'");
    hang(&node, "vault/a");
    node.call("vault/b send_many vault/a 50");
    assert_has(node.error("stop"), "1 durable actors were cut off, and 50 messages to or from them were not handled");
}

#[test]
fn a_durable_actor_can_ask_a_server_within_a_turn_and_stream_to_a_slow_client() {
    let (node, server) = (start(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let call = node.begin(&format!("call vault/a ask_server {} ping", server.local_addr().unwrap()));
    let mut peer = BufReader::new(server.accept().unwrap().0);
    assert_eq!(peer.by_ref().lines().next().unwrap().unwrap(), "ping");
    peer.get_mut().write_all(b"pong\n").unwrap();
    call.json();
    assert_eq!(stored_notes(&node, "vault/a"), json!(["pong"]));

    let mut client = TcpStream::connect(text(&node, "vault/a listen")).unwrap();
    node.await_call("vault/a has_client", json!(true));
    let (call, mut bytes) = (node.begin("call vault/a stream 40"), Vec::new());
    assert_eq!(node.call("vault/a note meanwhile"), 2);
    client.read_to_end(&mut bytes).unwrap();
    call.json();
    assert!(
        bytes.len() == 40 << 20
            && bytes.chunks(1 << 20).zip(0..).all(|(chunk, number)| chunk.iter().all(|&byte| byte == number))
    );
}

#[test]
fn a_manifest_that_misuses_durable_modules_is_refused_with_its_line() {
    let (vault, counter) = (guest("vault"), guest("counter"));
    for (more, cause) in [
        ("[[actor]]\nmodule = 'vault'".into(), "needs no [[actor]]"),
        ("[[actor]]\nname = 'vault/a'\nmodule = 'plain'".into(), "belongs to a durable module"),
        ("[[actor]]\nmodule = 'plain'\nexpose = true".into(), "needs a `name`"),
        ("[[actor]]\nname = 'b'\nmodule = 'plain'\nexpose = ['nots']".into(), "module plain: no method nots"),
        ("[node]\nstore = 'redis://x'".into(), "not `redis://`"),
        (format!("[module.'a/b']\nfile = '{vault}'\ndurable = true"), "has no `/`"),
        (format!("[module.b]\nfile = '{vault}'\ndurable = 'yes'"), "expected true, false or"),
        (format!("[module.b]\nfile = '{vault}'\ndurable = true\ngrants.spawn = ['plain']"), "cannot spawn"),
        (format!("[module.b]\nfile = '{counter}'\ndurable = true"), "no `#[durable] impl Durable`"),
    ] {
        assert_has(prepare(&more).error("run"), cause);
    }
}
