//! Nodes with the test guests in them.

use std::sync::LazyLock;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};
pub use waspnest_harness::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_waspnest");

static GUESTS: LazyLock<String> = LazyLock::new(|| Node::new(BINARY).ok("build @/tests/guests"));

/// The file of a module of `tests/guests`.
pub fn guest(name: &str) -> &'static str {
    GUESTS.lines().find(|path| path.rsplit('/').next().unwrap().starts_with(name)).unwrap()
}

/// A folder in which no node runs yet.
pub fn place() -> Node {
    Node::new(BINARY)
}

/// Writes a manifest that has the modules `probe` and `counter`, and probes with these names. `more`
/// goes under `[module.probe]`, until it starts another table. Deadlines are far off, so a busy
/// machine meets none, and a call that ends shows that it did not wait for one.
pub fn prepare(names: &str, more: &str) -> Node {
    let actors: String =
        names.split_whitespace().map(|name| format!("[[actor]]\nname = '{name}'\nmodule = 'probe'\n")).collect();
    let (counter, probe) = (guest("counter"), guest("probe"));
    let node = place();
    node.write(
        "waspnest.toml",
        format!(
            "[limits]\ncall_timeout = '10min'\ntime = '10min'\n[module.counter]\nfile = '{counter}'\n\
             [module.probe]\nfile = '{probe}'\ngrants.spawn = ['probe', 'counter']\n{more}\n{actors}"
        ),
    );
    node
}

pub fn probes_with(names: &str, more: &str) -> Node {
    prepare(names, more).run("--workers 2")
}

pub fn probes(names: &str) -> Node {
    probes_with(names, "")
}

/// Checks a node whose first actors have guarded memories, and then one that has all in the arena.
pub fn on_both_memories(prepare: impl Fn() -> Node, words: &str, check: impl Fn(&Node)) {
    check(&prepare().run(words));
    let node = prepare().run_in_arena(words);
    check(&node);
    assert_eq!(node.guarded_memories(), 0);
}

/// Has `actor` hold its mail until `gate` is released.
pub fn hold(node: &Node, actor: &str) -> Pending {
    let before = node.call("gate deferred").as_u64().unwrap();
    let waiting = node.begin(&format!("call {actor} wait_alone gate"));
    node.await_call("gate deferred", json!(before + 1));
    waiting
}

#[track_caller]
pub fn assert_says(value: Value, part: &str) {
    assert_has(value.to_string(), part);
}

/// Checks a property on this many values, which are the same in every run.
pub fn for_any<S: Strategy>(cases: u32, values: S, check: impl Fn(S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let checked = TestRunner::new(config).run(&values, |value| {
        check(value);
        Ok(())
    });
    checked.unwrap();
}

/// Calls a method that returns text.
#[track_caller]
pub fn text(node: &Node, words: &str) -> String {
    node.call(words).as_str().unwrap().into()
}

#[track_caller]
pub fn await_note(node: &Node, actor: &str, part: &str) {
    wait_until(part, || node.call(&format!("{actor} notes")).to_string().contains(part));
}

/// A count of messages. It is lower in the run in which each message wakes its actor.
pub fn many(count: u64) -> u64 {
    if std::env::var_os("WASPNEST_HIBERNATE_AFTER").is_some() { count / 20 } else { count }
}
