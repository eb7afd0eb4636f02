//! Durable actors under the virtual clock, with crashes that the seed picks.

use super::*;
use crate::simulation::{mail, simulate};

fn call(to: &str, method: &str, args: Value) -> Value {
    json!({"Call": mail(to, method, args)})
}

fn advance(seconds: u64) -> Value {
    json!({"Advance": {"secs": seconds, "nanos": 0}})
}

#[test]
fn a_crash_keeps_only_what_is_committed_and_a_year_of_reminders_passes_at_once() {
    let (node, day) = (prepare(""), 86_400_000);
    let steps = [
        call("sink", "note", json!(["lost"])),
        call("vault/a", "remind", json!(["daily", day, day])),
        json!({"Send": mail("account/a", "add", json!([1]))}),
        json!("Crash"),
        advance(365 * 86_400 + 1),
        call("sink", "notes", json!([])),
        call("account/a", "balance", json!([])),
        call("vault/a", "notes", json!([])),
    ];
    assert_eq!(simulate(&node, 1, &steps)[5..], [json!([]), json!(0), json!(vec!["daily"; 365])]);
    assert!(!node.path("waspnest.db").exists());
}

#[test]
fn crashes_at_any_step_lose_no_money_and_a_seed_fixes_them() {
    let (node, accounts) = (prepare(""), ["account/0", "account/1", "account/2"]);
    let mut steps = accounts.map(|account| call(account, "add", json!([1000]))).to_vec();
    steps.push(json!({"CrashOdds": 25}));
    steps.extend((0..150).map(|step| call(accounts[step % 3], "transfer", json!([(step % 2).to_string(), 1]))));
    steps.extend([advance(5), json!({"CrashOdds": 0}), advance(5)]);
    steps.extend(accounts.map(|account| call(account, "balance", json!([]))));
    let runs = [1, 1, 2, 3, 4].map(|seed| simulate(&node, seed, &steps));
    for answers in &runs {
        let crashes = answers.iter().filter(|answer| answer.to_string().contains("the node has crashed")).count();
        assert!((10..140).contains(&crashes), "{crashes}");
        assert_eq!(answers.iter().rev().take(3).map(|balance| balance.as_i64().unwrap()).sum::<i64>(), 3000);
    }
    assert!(runs[0] == runs[1] && runs[0] != runs[2]);
}
