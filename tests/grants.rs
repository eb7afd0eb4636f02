//! What an actor may do to others.

use crate::setup::*;
use crate::wat;

#[test]
fn deeds_are_denied_until_they_are_granted() {
    let granted = "[[actor]]\nname = 'boss'\nmodule = 'probe'\ngrants = { kill = ['worker-*'], variables = ['WORD'] }";
    let node = prepare("a worker-1", &format!("[module.other]\nfile = '{}'\n{granted}", guest("counter")));
    let node = node.with("WORD", "secret").run("");
    let address = node.actor("worker-1")["address"].as_str().unwrap().to_string();
    for deed in ["kill_other worker-1".into(), format!("stop_other {address}"), "signal_other worker-1 1".into()] {
        assert_has(text(&node, &format!("a {deed}")), r#"Denied: not granted: add `grants.kill = ["worker-1"]`"#);
    }
    assert_has(node.error("call a variable WORD"), r#"add `grants.variables = ["WORD"]` under [module.probe]"#);
    assert_has(node.error("call a spawn_child other x null false"), r#"add `grants.spawn = ["other"]`"#);
    assert_has(text(&node, "boss kill_other a"), "Denied");
    assert_eq!(
        (node.call("boss variable WORD"), node.call("boss kill_other worker-1")),
        (json!("secret"), json!("ok"))
    );
    node.await_stat("actors", 2);
}

#[test]
fn a_child_cannot_end_its_parent_or_have_a_grant_that_its_parent_lacks() {
    let module =
        format!("[module.mighty]\nfile = '{}'\ngrants = {{ kill = ['*'], variables = ['*'] }}", guest("probe"));
    let node =
        probes_with("", &format!("{module}\n[[actor]]\nname = 'a'\nmodule = 'probe'\ngrants.spawn = ['mighty']"));
    node.call("a spawn_child mighty child null false");
    assert_has(text(&node, "child kill_other a"), "under [module.probe]");
    assert_has(node.error("call child variable PATH"), "under [module.probe]");
}

#[test]
fn no_actor_can_cancel_the_timer_or_watch_of_another() {
    let node = probes("");
    ["owner", "thief"].iter().for_each(|name| wat::spawn_puppet(&node, name));
    let me = wat::pull(&node, "owner", "actors.me", &[]);
    for (start, args, cancel) in
        [("timers.start", [i64::MAX, 0, 0, 0], "timers.cancel"), ("watches.watch", [0, me, 0, 0], "watches.unwatch")]
    {
        let id = wat::pull(&node, "owner", start, &args);
        assert_eq!(["thief", "owner", "owner"].map(|name| wat::pull(&node, name, cancel, &[id])), [14, 0, 14]);
    }
}
