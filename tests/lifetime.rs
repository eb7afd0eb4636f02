//! Starts, ends and names.

use crate::setup::*;

#[test]
fn the_spawner_gets_the_reason_of_a_failed_init() {
    let node = probes("a");
    let plan = r#"{"init_fails":"no-disk"}"#;
    assert_has(node.error(&format!("spawn probe {plan} --name b")), "failed: no-disk");
    assert_has(node.error(&format!("call a spawn_child probe b {plan} false")), "failed: no-disk");
    assert_has(node.error("spawn counter nonsense"), "wrong arguments");
    assert_eq!(node.stat("actors"), 1);
}

#[test]
fn an_actor_whose_work_is_over_at_once_has_started() {
    let node = probes_with("a", "[[actor]]\nname = 'job'\nmodule = 'probe'\nargs = [{ init_exits = true }]");
    node.ok(r#"spawn probe {"init_exits":true}"#);
    node.ok(r#"call a spawn_child probe b {"init_exits":true} false"#);
    node.await_stat("actors", 1);
    wait_until("each `stop` to run", || node.log().matches("stopped with").count() == 3);
}

#[test]
fn requests_wait_in_order_until_init_ends() {
    let node = probes("gate");
    let spawn = node.begin(r#"spawn probe {"init_at":"gate"} --name slow"#);
    node.await_call("gate deferred", json!(1));
    node.ok("send slow note first");
    node.ok("send slow note second");
    let notes = node.begin("call slow notes");
    node.await_actor("slow", "mailbox", json!(3));
    assert_eq!(node.actor("slow")["state"], "starting");
    node.call("gate release 0");
    assert_eq!(
        (notes.json(), json!(spawn.text())),
        (json!(["first", "second"]), node.actor("slow")["address"].clone())
    );
}

#[test]
fn a_child_that_does_not_start_in_time_is_killed() {
    let node = probes("gate a");
    assert_says(node.call(r#"a spawn_within {"init_at":"gate"} 50"#), "TimedOut");
    node.await_stat("actors", 2);
}

#[test]
fn a_newcomer_never_gets_the_mail_of_the_dead() {
    let node = probes("a");
    let dead = node.ok("spawn probe");
    node.ok(&format!("kill {dead}"));
    node.call("a churn 2000");
    node.await_stat("actors", 1);
    node.call("a spawn_many probe 50");
    assert_has(node.error(&format!("call {dead} notes")), "no such actor");
    assert_says(node.call(&format!("a note_within {dead} hello 1000")), "NoSuchActor");
}

#[test]
fn one_of_many_rivals_gets_a_name_and_its_death_frees_it() {
    let rivals = ["a", "b", "c", "d", "e", "f"];
    let node = probes(&format!("gate {}", rivals.join(" ")));
    let attempts = rivals.map(|rival| node.begin(&format!("call {rival} register prize gate")));
    node.await_call("gate deferred", json!(rivals.len()));
    node.call("gate release 0");
    let outcomes = attempts.map(|attempt| attempt.json());
    assert_eq!(outcomes.iter().filter(|outcome| outcome.to_string().contains("NameTaken")).count(), rivals.len() - 1);
    let winner = rivals[outcomes.iter().position(|outcome| outcome == "ok").unwrap()];
    assert_eq!(node.call("gate lookup prize"), node.actor(winner)["address"]);
    assert_says(node.call("gate unregister prize"), "Invalid");
    node.ok("kill prize");
    assert_has(node.error("call gate lookup prize"), "no such actor: prize");
    assert_eq!([node.call("gate register prize null"), node.call("gate unregister prize")], ["ok", "ok"]);
    assert_has(node.error("call prize notes"), "no such actor");
}

#[test]
fn exit_replies_first_and_then_runs_stop() {
    let node = probes("a");
    assert_eq!(node.call("a exit"), "bye");
    node.await_log("[a] stopped with []");
    node.await_stat("actors", 0);
}

#[test]
fn stop_comes_after_the_mail_and_may_await_and_kill_skips_it() {
    let node = probes("gate parent");
    node.call(r#"parent spawn_child probe child {"stop_at":"gate"} false"#);
    let holder = hold(&node, "child");
    node.ok("send child note last");
    assert_eq!(node.call("parent stop_other child"), "ok");
    node.call("gate release 0");
    holder.json();
    node.await_call("gate deferred", json!(1));
    assert_eq!(node.actor("child")["state"], "stopping");
    node.call("gate release 0");
    node.await_log(r#"[child] stopped with ["last"]"#);
    node.ok("kill parent");
    node.await_log("[parent] killed");
    assert!(!node.log().contains("[parent] stopped"));
}

#[test]
fn a_signal_overtakes_held_mail() {
    let node = probes("gate a");
    let holder = hold(&node, "a");
    node.ok("signal a 12");
    node.await_log("INFO  [a] signal 12");
    node.call("gate release 0");
    holder.json();
}

#[test]
fn a_panic_is_logged_with_its_place_and_ends_that_actor_only() {
    let node = probes("a b");
    node.call("b note safe");
    assert_has(node.error("call a panic boom"), "a died: panicked: boom");
    let line = node.await_log("ERROR [a] panicked: boom");
    assert_has(&line, "probe/src/life.rs:");
    assert_has(&line, "probe::life::explode < ");
    assert_has(node.error("call a notes"), "no such actor");
    assert_eq!(node.call("b notes"), json!(["safe"]));
}

#[test]
fn guests_have_randomness_and_the_time_of_day() {
    let node = probes("a b");
    assert_ne!(node.call("a random"), node.call("b random"));
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, theirs) = (now(), node.call("a wall_seconds").as_u64().unwrap());
    assert!((before..=now()).contains(&theirs));
}
