//! What an operator sees of a node in production.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;
use std::time::Instant;

use crate::cluster::{LONG_LEASE, await_members, cluster, id, member, members};
use crate::setup::*;
use crate::wat;

const RUN: &str = "--workers 2 --metrics 127.0.0.1:0";

fn scrape(node: &Node) -> String {
    curl(&[node.await_log("metrics at").rsplit(' ').next().unwrap()])
}

/// The value of a series, which is named without the prefix.
#[track_caller]
fn metric(node: &Node, series: &str) -> f64 {
    let (text, start) = (scrape(node), format!("waspnest_{series} "));
    let value = text.lines().find_map(|line| line.strip_prefix(&start));
    value.unwrap_or_else(|| panic!("{series} is not in: {text}")).parse().unwrap()
}

#[track_caller]
fn await_metric(node: &Node, series: &str, value: f64) {
    wait_until(&format!("{series} to be {value}"), || metric(node, series) == value);
}

fn guest_series(node: &Node) -> Vec<String> {
    scrape(node).lines().filter_map(|line| line.strip_prefix("waspnest_guest_")).map(String::from).collect()
}

#[track_caller]
fn assert_passes_promtool(node: &Node) {
    node.write("metrics", scrape(node) + "\n");
    let mut check = Command::new(install("debian", "unpack prometheus").join("promtool"));
    let checked = check.args(["check", "metrics"]).stdin(File::open(node.path("metrics")).unwrap()).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}

fn list(node: &Node, words: &str) -> Vec<Value> {
    serde_json::from_value(node.begin(&format!("{words} --json")).json()).unwrap()
}

fn durable_vault() -> String {
    format!("[module.vault]\nfile = '{}'\ndurable = true\n", guest("vault"))
}

#[test]
fn the_histograms_have_each_message_of_a_quiet_node_with_its_wait() {
    let node = prepare("gate", &format!("[module.held]\nfile = '{}'", guest("probe"))).run(RUN);
    node.ok("spawn held --name a");
    let held = |series: &str| metric(&node, &format!(r#"{series}{{module="held"}}"#));
    let holder = hold(&node, "a");
    node.ok("send a note late");
    let posted = Instant::now();
    assert_eq!(held("mailbox_wait_seconds_count"), 1.0);
    let least_wait = posted.elapsed().as_secs_f64();
    node.call("gate release 0");
    holder.json();
    await_metric(&node, r#"handler_seconds_count{module="held"}"#, 2.0);
    assert!(held("mailbox_wait_seconds_sum") >= least_wait && held("handler_seconds_sum") > 0.0);
    assert_eq!(metric(&node, r#"mailbox_wait_seconds_bucket{module="held",le="+Inf"}"#), 2.0);
    assert_eq!(metric(&node, r#"mailbox_wait_seconds_count{module="counter"}"#), 0.0);
}

#[test]
fn the_samples_of_a_flood_add_up_to_its_messages() {
    let node = prepare("a b", "").run(RUN);
    node.call("a stream b 20000");
    assert_eq!(node.call("b streams"), json!([20000]));
    // Each thread that has sent can be in the middle of a gap.
    let count = metric(&node, r#"mailbox_wait_seconds_count{module="probe"}"#);
    assert!((10_000.0..=20_002.0).contains(&count), "{count}");
}

#[test]
fn refused_mail_is_counted_by_its_cause() {
    let node = prepare("gate a b", "limits.mailbox = 5\nlimits.message_size = 1000").run(RUN);
    let refused = || {
        ["no_such_actor", "mailbox_full", "limit"]
            .map(|cause| metric(&node, &format!(r#"refused_mail_total{{cause="{cause}"}}"#)))
    };
    assert_eq!(refused(), [0.0; 3]);
    node.call("b send_until_refused nobody");
    assert_eq!(refused(), [1.0, 0.0, 0.0]);
    node.feed("send a --raw", &[0; 2000]).error();
    let _holder = hold(&node, "a");
    assert_says(node.call("b flood a 1"), "MailboxFull");
    assert_eq!(refused(), [1.0; 3]);
}

#[test]
fn checkpoints_commits_and_the_release_have_metrics() {
    let node = prepare("a", &durable_vault()).run(RUN);
    let saved = node.begin("checkpoint saved --json").json();
    node.error("checkpoint no/such/folder");
    let checkpoints = ["checkpoints_total", "checkpoint_failures_total", "last_checkpoint_bytes"];
    assert_eq!(checkpoints.map(|name| metric(&node, name)), [1.0, 1.0, saved["bytes"].as_f64().unwrap()]);
    assert!(metric(&node, "last_checkpoint_timestamp_seconds") > 1e9);

    (0..3).for_each(|_| _ = node.call("vault/k note text"));
    let commits = ["commits_total", "commit_seconds_count", "commit_failures_total", "store_failing"];
    assert_eq!(commits.map(|name| metric(&node, name)), [3.0, 3.0, 0.0, 0.0]);
    assert_eq!(metric(&node, r#"handler_seconds_count{module="vault"}"#), 3.0);

    let release = metric(&node, "release");
    node.write("waspnest.toml", std::fs::read_to_string(node.path("waspnest.toml")).unwrap().replace("10min", "9min"));
    node.ok("deploy");
    assert_eq!(["release", "release_behind"].map(|name| metric(&node, name)), [release + 1.0, 0.0]);
    assert!(!scrape(&node).contains("waspnest_cluster"));
}

#[test]
fn membership_has_metrics() {
    let mut nats = Server::nats("");
    let [a, b] = [(); 2].map(|()| member(&nats.address(), "p", LONG_LEASE).run(RUN));
    await_members(&[&a, &b]);
    b.call("p register @one null");
    await_metric(&a, "cluster_names", 1.0);
    let names = ["cluster_members", "cluster_joined", "cluster_connected", "draining"];
    assert_eq!(names.map(|name| metric(&a, name)), [2.0, 1.0, 1.0, 0.0]);
    assert_passes_promtool(&a);
    b.ok("drain");
    assert_eq!(metric(&b, "draining"), 1.0);
    b.ok("stop");
    await_metric(&a, "cluster_members", 1.0);
    nats.end("KILL");
    await_metric(&a, "cluster_connected", 0.0);
}

/// Has a probe change a metric by a number of quarters.
fn meter(node: &Node, actor: &str, operation: &str, name: &str, labels: Value, quarters: Value) -> Value {
    node.begin_with(&format!("call {actor} meter"), json!([operation, name, labels, quarters])).json()
}

#[test]
fn a_modules_actors_share_its_counters_and_gauges() {
    let node = prepare("a b", &format!("[module.other]\nfile = '{}'", guest("probe"))).run(RUN);
    node.ok("spawn other --name c");
    let forged = "\"} 1 \\";
    for (actor, operation, name, labels, quarters) in [
        ("a", "count", "orders", json!([["x", "1"], ["y", forged]]), 4),
        ("b", "count", "orders_total", json!([["y", forged], ["empty", ""], ["x", "1"]]), 2),
        ("c", "count", "orders", json!([]), 8),
        ("a", "set", "actors", json!([]), 40),
        ("a", "set", "actors", json!([]), 20),
        ("b", "adjust", "actors", json!([]), -1),
    ] {
        assert_eq!(meter(&node, actor, operation, name, labels, quarters.into()), "ok");
    }
    node.ok("kill a");
    let expected = [
        r#"actors{module="probe"} 4.75"#,
        r#"orders_total{module="other"} 2"#,
        r#"orders_total{module="probe",x="1",y="\"} 1 \\"} 1.5"#,
    ];
    assert_eq!(guest_series(&node), expected);
    assert_eq!(metric(&node, r#"actors{module="probe"}"#), 1.0);
    assert_passes_promtool(&node);
}

#[test]
fn a_guests_metrics_are_checked_and_bounded() {
    let node = prepare("a b", "limits.metrics = 2").run(RUN);
    let many: Vec<_> = (0..9).map(|number| [format!("l{number}"), "v".into()]).collect();
    for (operation, name, labels, quarters, fault) in [
        ("count", "", json!([]), json!(1), "cannot name"),
        ("count", "a 1\nwaspnest_actors", json!([]), json!(1), "cannot name"),
        ("count", &"n".repeat(65), json!([]), json!(1), "cannot name"),
        ("count", "n", json!([["__name__", "v"]]), json!(1), "cannot name"),
        ("count", "n", json!([["module", "counter"]]), json!(1), "is reserved"),
        ("count", "n", json!([["l", "a"], ["l", "b"]]), json!(1), "twice"),
        ("count", "n", json!([["l", "a\nb"]]), json!(1), "control characters"),
        ("count", "n", json!([["l", "v".repeat(129)]]), json!(1), "128 bytes"),
        ("count", "n", json!(many), json!(1), "at most 8 labels"),
        ("count", "n", json!([]), json!(-1), "cannot go down"),
        ("set", "n", json!([]), json!(null), "finite"),
        ("set", "n_total", json!([]), json!(1), "only a counter"),
    ] {
        assert_says(meter(&node, "a", operation, name, labels, quarters), fault);
    }
    let count = |actor, value| meter(&node, actor, "count", "n", json!([["l", value]]), json!(4));
    assert_eq!([count("a", "1"), count("a", "2")], ["ok"; 2]);
    assert_says(count("b", "3"), "over the limit `metrics` (2)");
    assert_eq!(count("b", "1"), "ok");
    assert_eq!(guest_series(&node), [r#"n_total{module="probe",l="1"} 2"#, r#"n_total{module="probe",l="2"} 1"#]);
}

#[test]
fn a_durable_actor_can_count_and_code_on_trial_cannot() {
    let count = "(i32.store (i32.const 0)
        (call $metrics.update (i32.const 1) (i32.const 64) (i32.const 1) (i32.const 0) (i32.const 0) (f64.const 1)))";
    let node = prepare("", "[module.kept]\nfile = 'kept.wat'\ndurable = true");
    let name = r#"(data (i32.const 64) "n")"#;
    let activate = format!(r#"{name} (func (export "activate-durable") (param i32 i32 i32))"#);
    node.write("kept.wat", wat::module(&activate, &format!("{count} {}", wat::reply(0, 8))));
    let node = node.run(RUN);
    assert_eq!(["kept/1", "kept/2"].map(|key| wat::call(&node, key, &[])[0]), [0; 2]);

    let save = r#"(func (export "save") (drop (call $upgrades.saved (i32.const 0) (i32.const 0))))"#;
    wat::spawn(&node, "old", save, "");
    let restore = format!(r#"{name} (func (export "restore") (param i32 i32) {count})"#);
    node.write("new.wat", wat::module(&restore, &wat::reply(0, 8)));
    node.ok("upgrade old new.wat");
    assert_eq!(wat::call(&node, "old", &[]), [14]);
    assert_eq!(guest_series(&node), [r#"n_total{module="kept"} 2"#]);
}

#[test]
fn a_json_line_names_its_node_and_its_actors_code() {
    let nats = Server::nats("");
    let node = member(&nats.address(), "a", LONG_LEASE).run("--log-format json");
    let (actor, id) = (node.actor("a"), id(&node));
    node.call("a log spoken 1");
    node.error("call a panic fatal");
    let [spoken, fatal, ready] =
        ["spoken", "fatal", "ready at"].map(|text| node.await_log(text).parse::<Value>().unwrap());
    for key in ["address", "module", "module_hash"] {
        assert!(actor[key].is_string() && ready.get(key).is_none());
        assert_eq!([&spoken[key], &fatal[key]], [&actor[key]; 2]);
    }
    assert_eq!([&spoken["node"], &fatal["node"], &ready["node"]], [&id; 3]);
}

#[test]
fn a_crash_is_kept_with_its_cause_its_backtrace_and_the_method_in_hand() {
    let node = probes_with("a b gate killed leaver", &durable_vault());
    let (a, gate) = (node.actor("a"), node.actor("gate"));
    node.ok("kill killed");
    node.begin("call leaver exit").output();
    assert_eq!(node.ok("crashes"), "");

    node.begin_with("call a panic", json!(["one\n#9 two\u{1b}[2J"])).error();
    // This one is binary, and in the middle of a batch.
    let holder = hold(&node, "b");
    node.call(&format!("gate tell b {}", json!([["1"; 300].as_slice(), &["panic"], &["2"; 300]].concat())));
    node.call("gate release 0");
    holder.json();
    wait_until("the second crash", || list(&node, "crashes").len() == 2);
    node.error("call vault/k picky panic");
    node.error(r#"spawn probe {"init_fails":"unwilling"}"#);

    let crashes = list(&node, "crashes");
    let in_hand: Value =
        crashes.iter().map(|crash| json!([crash["name"], crash["callback"], crash["method"]])).collect();
    let expected = json!([
        ["a", "request", "panic"],
        ["b", "message", "obey"],
        ["vault/k", "request", "picky"],
        [null, "init", null]
    ]);
    assert_eq!(in_hand, expected);
    ["address", "module", "module_hash"].iter().for_each(|key| assert_eq!(crashes[0][key], a[key]));
    assert_eq!(crashes[1]["source"], gate["address"]);
    assert_says(crashes[0]["backtrace"].clone(), "probe::");
    assert_says(crashes[2]["backtrace"].clone(), "vault::");
    assert_eq!(crashes[3]["cause"], "failed: unwilling");

    let text = node.ok("crashes");
    [r"  panicked: one\n#9 two\u{1b}[2J", "\n  in message obey from :", "\n    at "]
        .iter()
        .for_each(|part| assert_has(&text, part));
    assert_eq!(text.lines().filter(|line| line.starts_with('#')).count(), 4);
}

#[test]
fn a_family_that_crashes_without_end_pushes_out_only_its_own() {
    let module = "[module.trap]\nfile = 'trap.wat'\n[[actor]]\nname = 'trap'\nrestart = 'always'\nsupervisor = 's'\n";
    let supervisor = "[supervisor.s]\nrestarts = 'unlimited'\nbackoff = '1ns'\nmax_backoff = '1ns'\n";
    let node = prepare("a", &[module, supervisor].concat());
    node.write("trap.wat", wat::module("", "unreachable"));
    let node = node.run(RUN);
    node.error("call a panic early");
    (0..270).for_each(|_| assert_has(node.error("call trap any"), "trapped"));
    assert_eq!(metric(&node, "crashes_total"), 271.0);
    let numbers: Vec<_> = list(&node, "crashes").iter().map(|crash| crash["number"].as_u64().unwrap()).collect();
    assert_eq!(numbers, [1].into_iter().chain(17..=271).collect::<Vec<_>>());
}

#[test]
fn ps_filters_by_module_name_state_and_mailbox() {
    let node = prepare("gate room-1 room-2", "").run("--hibernate-after never");
    node.ok("spawn counter --name room-count");
    node.call("room-2 register alias null");
    let _holder = hold(&node, "room-1");
    node.call("gate stream room-1 7");
    node.await_actor("room-1", "state", json!("waiting"));
    let names = |filter: &str| -> Value {
        list(&node, &format!("ps {filter}")).iter().map(|actor| actor["name"].clone()).collect()
    };
    assert_eq!(names("--module counter"), json!(["room-count"]));
    assert_eq!(names("--module probe --name oom-"), json!(["room-1", "room-2"]));
    assert_eq!(names("--name alias"), json!(["room-2"]));
    assert_eq!([names("--state waiting"), names("--min-mailbox 7")], [json!(["room-1"]), json!(["room-1"])]);
    assert_eq!(names("--min-mailbox 8"), json!([]));
    assert_eq!(node.begin("ps --state asleep").output().0, Some(2));
    assert_has(node.error("ps --cluster"), "in no cluster");
}

#[test]
fn ps_covers_a_cluster_page_by_page_and_names_a_node_that_does_not_answer() {
    let nats = Server::nats("");
    let [a, b, c] = cluster(&nats, LONG_LEASE);
    assert_eq!(b.call("p spawn_many counter 2100")[0], 2100);
    let of = |actors: &[Value], id: &str| actors.iter().filter(|actor| actor["node"] == id).count();
    let (ids, all) = ([&a, &b, &c].map(id), list(&a, "ps --cluster"));
    assert_eq!(ids.each_ref().map(|id| of(&all, id)), [2, 2102, 2]);
    assert_eq!(all.iter().map(|actor| actor["address"].as_str()).collect::<BTreeSet<_>>().len(), 2106);
    let table = a.ok("ps --cluster --name gate");
    assert!(table.starts_with("NODE") && table.lines().count() == 4, "{table}");
    ids.iter().for_each(|id| assert_has(&table, &format!("\n{id}  :")));

    c.signal("STOP");
    let (status, out, errors) = a.begin("ps --cluster --module probe --json").output();
    let some: Vec<Value> = serde_json::from_slice(&out).unwrap();
    assert_eq!((status, ids.each_ref().map(|id| of(&some, id))), (Some(1), [2, 2, 0]));
    assert_has(errors, &format!("actors of the node {} are missing", ids[2]));
}

#[test]
fn the_table_of_nodes_shows_only_the_first_names() {
    let nats = Server::nats("");
    let [node] = cluster(&nats, LONG_LEASE);
    (0..8).for_each(|number| assert_eq!(node.call(&format!("p register @n{number} null")), "ok"));
    wait_until("all names", || members(&node)[0]["names"].as_array().unwrap().len() == 8);
    assert!(node.ok("nodes").ends_with(" @n0 @n1 @n2 @n3 @n4 and 3 more"));
}
