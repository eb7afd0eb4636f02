//! Topics on one node.

use crate::setup::*;

#[test]
fn each_subscriber_gets_each_message_once_and_in_order_until_it_leaves() {
    let node = probes("a b c");
    for (actor, topic) in [("a", "news"), ("a", "news"), ("b", "news"), ("c", "other")] {
        assert_eq!(node.call(&format!("{actor} subscribe {topic}")), "ok");
    }
    node.call("a publish_numbers news 10000");
    assert_eq!(node.call("b unsubscribe news"), "ok");
    node.call("c publish news late");
    assert_eq!(
        ["a", "b", "c"].map(|actor| node.call(&format!("{actor} streams"))),
        [json!([10000]), json!([10000]), json!([])]
    );
    assert_eq!((node.call("a notes"), node.call("b notes")), (json!(["late"]), json!([])));
    assert_eq!(node.call("a publish unheard x"), "ok");
    assert_says(node.call("b unsubscribe news"), "Invalid");
    assert_says(node.call("b subscribe :odd"), "Invalid");
}

#[test]
fn a_slow_subscriber_holds_up_nobody_and_is_told_of_the_gap_in_order() {
    let node = probes_with("gate fast", "[[actor]]\nname = 'slow'\nmodule = 'probe'\nlimits.mailbox = 2");
    ["fast", "slow"].iter().for_each(|actor| _ = node.call(&format!("{actor} subscribe news")));
    let held = hold(&node, "slow");
    assert_eq!(node.call("gate publish news 1,2,3,4,5"), "ok");
    assert_eq!(node.call("fast notes"), json!(["1", "2", "3", "4", "5"]));
    node.await_log("is full, or has yet to reach a gap");
    node.call("gate release 0");
    held.json();
    node.await_actor("slow", "mailbox", json!(0));
    await_note(&node, "slow", "gap");
    node.call("gate publish news six");
    assert_eq!(node.call("slow notes"), json!(["1", "2", "gap in news", "six"]));
}

#[test]
fn subscribers_share_one_copy_of_the_bytes() {
    let names: Vec<_> = (0..40).map(|number| format!("s{number}")).collect();
    let node = probes(&format!("gate {}", names.join(" ")));
    let _held: Vec<_> =
        names.iter().map(|name| (node.call(&format!("{name} subscribe news")), hold(&node, name))).collect();
    let before = node.memory();
    assert_eq!(node.call("gate publish_long news 4000000"), "ok");
    assert_eq!(node.actor("s39")["mailbox"], 1);
    assert!(node.memory() < before + 40_000_000);
    assert_says(node.call("gate publish_long news 5000000"), "`message_size`");
}

#[test]
fn subscriptions_are_limited_and_end_with_their_actor() {
    let node = probes_with("gate a b", "limits.subscriptions = 2");
    ["a subscribe 1st", "a subscribe 2nd"].iter().for_each(|words| assert_eq!(node.call(words), "ok"));
    assert_says(node.call("a subscribe 3rd"), "over the limit `subscriptions`");
    let _held = hold(&node, "a");
    node.call("b publish 1st unread");
    node.ok("kill a");
    node.ok("spawn probe --name a");
    node.call("b publish 1st x");
    assert_eq!(node.call("a notes"), json!([]));
    assert!(!node.log().contains("undeliverable"));
}

#[test]
fn a_checkpoint_keeps_subscriptions_and_gaps() {
    let node = probes_with("gate a", "[[actor]]\nname = 'slow'\nmodule = 'probe'\nlimits.mailbox = 1");
    ["a", "slow"].iter().for_each(|actor| _ = node.call(&format!("{actor} subscribe news")));
    let _held = hold(&node, "slow");
    node.call("a publish news 1,2");
    node.ok("checkpoint saved");
    let copy = place().run(&format!("--restore {}", node.path("saved").display()));
    copy.call("a publish news three");
    copy.call("gate release 0");
    assert_eq!(copy.call("a notes"), json!(["1", "2", "three"]));
    copy.await_actor("slow", "mailbox", json!(0));
    assert_eq!(copy.call("slow notes"), json!(["1", "gap in news"]));
}

#[test]
fn gaps_in_a_family_that_has_no_room_for_mail_keep_no_timer_out() {
    let node = prepare("a", "[module.hog]\nfile = 'hog.wat'\nlimits.family_mail = '64 KiB'");
    // It fills its family's budget with mail to itself, makes gaps on topics with long names, and starts a timer.
    let hog = "(if (i32.eq (local.get $kind) (i32.const 5)) (then (call $system.log (i32.const 3) (i32.const 300) (i32.const 4))))
        (if (i32.ne (local.get $kind) (i32.const 2)) (then (return)))
        (local.set $len (i32.const 60000))
        (loop $fill
          (if (call $mail.send-when-room (i32.const 0) (call $actors.me) (i32.const 0) (i32.const 0) (i32.const 0) (local.get $len) (i64.const 1) (i64.const 0))
            (then (local.set $len (i32.shr_u (local.get $len) (i32.const 1)))))
          (br_if $fill (i32.gt_u (local.get $len) (i32.const 40))))
        (memory.fill (i32.const 0) (i32.const 97) (i32.const 255))
        (loop $gap
          (i32.store8 (i32.const 0) (local.get $len))
          (drop (call $topics.subscribe (i32.const 0) (i32.const 255)))
          (drop (call $topics.publish (i32.const 0) (i32.const 255) (i32.const 0) (i32.const 0) (i32.const 1)))
          (br_if $gap (i32.lt_u (local.tee $len (i32.add (local.get $len) (i32.const 1))) (i32.const 126))))
        (drop (call $timers.start (i64.const 0) (i64.const 0) (i64.const 2)))";
    node.write("hog.wat", crate::wat::module(r#"(data (i32.const 300) "tick")"#, hog));
    let node = node.run("");
    let before = node.stat("memory_bytes");
    node.ok("spawn hog --name hog");
    let call = crate::wat::begin_call(&node, "hog", &[]);
    node.await_log("[hog] tick");
    node.ok("kill hog");
    call.output();
    node.await_stat("memory_bytes", before);
}
