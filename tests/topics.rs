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
