//! Each limit, met by one actor while another goes on.

use crate::setup::*;
use crate::wat;

#[test]
fn passing_a_limit_is_an_error_or_an_end_that_names_it() {
    for (setting, words, key) in [
        ("limits.memory = '1 MiB'", "keep 2000000", "`memory` (1.0 MiB)"),
        ("limits.family_memory = '1 MiB'", "keep 2000000", "`family_memory`"),
        ("[node]\nmemory = '1 MiB'", "keep 2000000", "`node.memory`"),
        ("limits.timers = 10", "hoard_timers 11", "`timers` (10)"),
        ("limits.watches = 10", "hoard_watches", "`watches` (10)"),
        ("limits.open_calls = 3", "wait b 4 100", "`open_calls` (3)"),
        ("limits.names = 1", "register second null", "`names` (1)"),
        ("limits.message_size = 1000", "call_raw b 1001", "`message_size`"),
        ("limits.message_size = 1000", "bulk 1001", "`message_size`"),
        ("limits.children = 5", "spawn_many counter 99", "[5,\"Limit: over the limit `children` (5)"),
        ("limits.family_memory = '1 MiB'", "spawn_many counter 99", "`family_memory`"),
        ("[node]\nactors = 5", "spawn_many counter 99", "[3,\"Limit: over the limit `node.actors` (5)"),
        ("limits.family_mail = '16 KiB'", "call_raw b 100000", "`family_mail`"),
    ] {
        let node = probes_with("a b", setting);
        let (_, answer, error) = node.begin(&format!("call a {words}")).output();
        assert_has(String::from_utf8(answer).unwrap() + &error, key);
        assert_eq!(node.call("b notes"), json!([]), "{setting}");
    }
}

#[test]
fn a_table_memory_or_file_that_is_too_large_is_refused() {
    let node = probes_with("", "[node]\nmodule_size = '2 MiB'");
    for (definitions, key) in [
        ("(table 100001 funcref)".into(), "`table_elements`"),
        ("(table 60000 funcref) (table 60000 funcref)".into(), "`table_elements`"),
        (r#"(memory (export "memory") 1025)"#.into(), "`memory`"),
        (" ".repeat(2 << 20), "`node.module_size`"),
    ] {
        node.write("large.wat", wat::module(&definitions, ""));
        assert_has(node.error("spawn large.wat"), key);
    }
    let grow = "(i64.store (i32.const 0) (i64.extend_i32_s (table.grow (ref.null func) (i32.const 60000))))";
    wat::spawn(&node, "grower", "(table 0 funcref)", &(grow.to_string() + &wat::reply(0, 8)));
    assert_eq!([(); 2].map(|()| wat::call(&node, "grower", &[])[0]), [0, -1]);
}

#[test]
fn a_swarm_of_children_meets_the_limits_of_its_family() {
    let founder =
        "[[actor]]\nname = 'a'\nmodule = 'probe'\nlimits = { children = 3, memory = '4 MiB', family_memory = '5 MiB' }";
    let node = probes_with("other", founder);
    node.call("a spawn_child probe child null true");
    node.call("child spawn_child probe grandchild null true");
    node.ok("kill a");
    assert_says(node.call("grandchild spawn_many probe 9"), "[1,\"Limit: over the limit `children` (3)");
    node.call("child keep 3000000");
    assert_has(node.error("call grandchild keep 3000000"), "`family_memory`");
    assert_has(node.error("call child keep 1500000"), "`memory` (4.0 MiB)");
    assert_eq!(node.call("other keep 9000000"), 9_000_000);
}

#[test]
fn the_docs_name_tests_that_exist() {
    let list = std::process::Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap();
    let tests = String::from_utf8(list.stdout).unwrap();
    let promises =
        include_str!("../docs/guarantees.md").split("\n## ").find(|part| part.starts_with("Promises")).unwrap();
    let named: Vec<_> = promises.split('`').skip(1).step_by(2).collect();
    assert!(!named.is_empty());
    named.iter().for_each(|name| assert!(tests.contains(&format!("::{name}: test")), "{name}"));
}

#[test]
fn unanswered_requests_make_way_for_new_ones() {
    let node = probes_with("gate", "limits.open_calls = 2");
    let mut waiting = Vec::new();
    for messages in 1..=3 {
        waiting.push(node.begin("call gate defer"));
        node.await_actor("gate", "messages", json!(messages));
    }
    assert_has(waiting.remove(0).error(), "`open_calls` (the callee has 2 unanswered)");
    node.ok("send gate release 7");
    assert!(waiting.into_iter().all(|call| call.json() == 7));
}
