//! Reminders and durable messages.

use super::*;

#[test]
fn a_reminder_activates_its_actor_and_one_that_is_overdue_fires_after_a_restart() {
    on_both("limits.evict_after = '1ms'", |mut node| {
        node.call("vault/a remind soon 300 null");
        await_stored(&node, "vault/a", json!(["soon"]));
        node.call("vault/b remind far 3600000 null");
        node.call("vault/a remind overdue 1000 null");
        let due = std::time::Instant::now() + std::time::Duration::from_secs(1);
        node.signal("KILL");
        node.await_end();
        wait_until("the reminder to be overdue", || std::time::Instant::now() > due);
        let node = node.run(RUN);
        await_stored(&node, "vault/a", json!(["soon", "overdue"]));
        let node = crash(node);
        node.call("vault/a remind last 0 null");
        await_stored(&node, "vault/a", json!(["soon", "overdue", "last"]));
        assert!(notes(&node, "vault/b").is_empty());
    });
}

#[test]
fn a_reminder_repeats_until_it_is_cancelled_and_its_name_replaces_an_earlier_one() {
    on_both("", |node| {
        node.call("vault/a remind tick 3600000 null");
        node.call("vault/a remind tick 0 20");
        wait_until("five ticks", || notes(&node, "vault/a").len() >= 5);
        node.call("vault/a cancel tick");
        let mut expected = notes(&node, "vault/a");
        node.call("vault/a remind end 100 null");
        expected.push("end".into());
        await_stored(&node, "vault/a", json!(expected));
        node.call("vault/b remind_rivals");
        node.call("vault/b remind end 50 null");
        await_stored(&node, "vault/b", json!(["outdid b", "end"]));
    });
}

#[test]
fn a_reminder_is_removed_only_with_the_turn_that_ends_its_handler() {
    let node = start("");
    node.call("vault/a remind_slowly 600000");
    await_stored(&node, "vault/a", json!(["begun"]));
    node.call("vault/a remind other 0 null");
    await_stored(&node, "vault/a", json!(["begun", "other"]));
    await_stored(&crash(node), "vault/a", json!(["begun", "other", "begun"]));
}

#[test]
fn a_reminder_that_is_under_way_loses_no_try_to_a_kill_or_to_another_handlers_panic() {
    let node = start("limits.tries = 1");
    node.call("vault/a remind_slowly 600000");
    for (count, words) in [(1, "call vault/a picky panic"), (2, "kill vault/a"), (3, "stats")] {
        await_stored(&node, "vault/a", json!(vec!["begun"; count]));
        node.begin(words).output();
    }
    assert_eq!(node.ok("store parked --json"), "[]");
}

#[test]
fn a_reminder_that_is_pushed_out_by_other_requests_loses_a_try() {
    let node = start("limits = { open_calls = 1, tries = 1 }");
    node.call("vault/a remind_slowly 600000");
    await_stored(&node, "vault/a", json!(["begun"]));
    node.call("vault/a note other");
    assert_says(await_parked(&node, 1).remove(0), "over the limit `open_calls`");
}

#[test]
fn a_small_turn_size_slows_an_actor_and_fails_none_of_its_turns() {
    let node = start("limits = { turn_size = '4 KiB', tries = 1 }");
    (0..20)
        .for_each(|key| _ = node.begin_with(&format!("call vault/{key} mail vault/to"), json!([vec![""; 20]])).json());
    await_stored(&node, "vault/to", json!(vec![""; 400]));
}

#[test]
fn a_long_queue_behind_a_parked_message_holds_up_no_other_sender_and_nudges_take_no_room() {
    on_both("limits = { tries = 1, mailbox = 2 }", |node| {
        let behind = vec!["behind"; 500];
        let texts = [&["error"], &behind[..]].concat();
        node.begin_with("call vault/b mail vault/to", json!([texts])).json();
        await_parked(&node, 1);
        node.ok("kill vault/to");
        ["a", "c"].iter().for_each(|sender| _ = node.call(&format!(r#"vault/{sender} mail vault/to ["other"]"#)));
        await_stored(&node, "vault/to", json!(["other", "other"]));
        node.ok("store drop --all");
        await_stored(&node, "vault/to", [&["other"; 2], &behind[..]].concat().into());

        hang(&node, "vault/busy");
        (0..4).for_each(|_| _ = node.call(r#"vault/a mail vault/busy ["x"]"#));
        assert_eq!(node.actor("vault/busy")["mailbox"], 0);
    });
}

#[test]
fn work_that_keeps_failing_is_undone_counted_and_parked_until_the_operator_decides() {
    on_both("limits.tries = 3", |node| {
        node.call("vault/a remind panic 0 null");
        node.call(r#"vault/b mail vault/a ["first","error","behind"]"#);
        node.call(r#"vault/b mail vault/unwilling ["one","two"]"#);
        let mut parked = await_parked(&node, 3);
        node.call(r#"vault/c mail vault/a ["other"]"#);
        node.await_call("vault/a notes", json!(["first", "other"]));
        let [reminder, message, unwilling] = [0, 1, 2].map(|index| parked[index].take());
        assert_eq!(
            (&reminder["actor"], &reminder["reminder"], &reminder["tries"]),
            (&json!("vault/a"), &json!("panic"), &json!(3))
        );
        assert_says(reminder["error"].clone(), "panicked: as asked");
        assert_eq!(
            (&message["sender"], &message["message"]),
            (&json!("vault/b"), &json!(r#"{"method":"picky","args":["error"]}"#))
        );
        assert_says(unwilling["error"].clone(), "failed: as asked");
        node.await_log("is parked: see `waspnest store parked`");
        assert_has(node.ok("store parked"), "vault/a: message from vault/b, after 3 tries");

        let node = crash(node);
        node.call("vault/a relax");
        node.ok(&format!("store retry {}", message["id"]));
        node.await_call("vault/a notes", json!(["first", "other", "error", "behind"]));
        node.ok(&format!("store drop {}", reminder["id"]));
        assert_has(node.error(&format!("store retry {}", reminder["id"])), "no parked work has that id");
        node.ok("store drop --all");
        assert_says(await_parked(&node, 1).remove(0), "two");
    });
}

#[test]
fn durable_messages_take_effect_once_and_in_order_across_crashes() {
    on_both("", |mut node| {
        let mut sent = Vec::new();
        for round in 0..4 {
            let texts: Vec<_> = (0..300).map(|number| format!("{round}.{number}")).collect();
            node.begin_with("call vault/from mail vault/to", json!([texts])).json();
            sent.extend(texts);
            node = crash(node);
        }
        await_stored(&node, "vault/to", json!(sent));
        assert_has(node.error(r#"call vault/from mail sink ["x"]"#), "sink is not `MODULE/KEY` of a durable module");
        assert_has(node.error(r#"call sink mail vault/to ["x"]"#), "this actor is not durable");
    });
}

#[test]
fn the_example_accounts_do_what_their_methods_say() {
    let node = place().run("@/actors/accounts");
    assert_eq!([node.call("account/ann balance"), node.call("account/ann add 10")], [0, 10]);
    assert_has(node.error("call account/ann transfer bo 11"), "the balance of 10 is below 11");
    assert_eq!(node.call("account/ann transfer b/o 4"), 6);
    node.await_call("account/b/o balance", json!(4));
    (0..2).for_each(|_| _ = node.call("account/ann add_after 50 1"));
    node.await_call("account/ann balance", json!(8));
}
