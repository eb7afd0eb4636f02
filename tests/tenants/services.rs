//! The operator's actors that tenants can call.

use super::*;
use crate::setup::hold;

pub const EXPORTS: &str = "services = ['p']\nbudgets.service_mail = 3\n";

/// Both tenants have the operator's `p`, and a probe `own`.
fn start_with_service(of_probe: &str) -> Node {
    let node =
        probes_with("p gate", &format!("{of_probe}\n{}{EXPORTS}{}{EXPORTS}{}", table("a"), table("b"), table("c")));
    for tenant in ["a", "b", "c"] {
        deploy(&node, tenant, &probes_of("own", "grants.kill = ['*']"));
    }
    node
}

#[test]
fn a_service_learns_its_callers_tenant_and_cannot_be_ended_or_replaced() {
    let node = start_with_service("");
    let service = call(&node, "a", "own lookup p").as_str().unwrap().to_owned();
    assert_eq!(service, node.actor("p")["address"]);
    assert_eq!(["a", "b"].map(|tenant| call(&node, tenant, "own ask_tenant p")), ["a", "b"]);
    assert_eq!(call(&node, "b", &format!("own ask_tenant {service}")), "b");
    for target in ["p", &service] {
        assert_has(refusal(&node, "c", &format!("own ask_tenant {target}")), "no such actor");
        for method in ["kill_other #", "stop_other #", "signal_other # 1"] {
            assert_says(call(&node, "a", &format!("own {}", method.replace('#', target))), "Denied");
        }
    }
    assert_says(call(&node, "a", "own register p null"), "belongs to a service");
    assert_has(refusal(&node, "a", "own ask_tenant gate"), "no such actor");
    assert_has(node.error("call gate ask_tenant p"), "not known as an actor of a tenant");
    // The operator's actors can send to an address that a tenant has given them.
    node.call(&format!("p greet {}", address(&node, "a", "own")));
    assert_eq!(call(&node, "a", "own notes"), json!([format!("hello from {service}")]));
    change_terms(&node, "['p']", "[]");
    assert_has(refusal(&node, "a", &format!("own ask_tenant {service}")), "no such actor");
}

#[test]
fn one_tenant_cannot_fill_a_services_mailbox_for_the_others() {
    let node = start_with_service("limits.mailbox = 2");
    let holding = hold(&node, "p");
    assert_says(call(&node, "a", "own flood p 1"), r#"[3,"MailboxFull"#);
    let (streaming, asking) = (node.begin("call --tenant b own stream p 50"), node.begin("call p notes"));
    node.await_actor("p", "mailbox", json!(7));
    node.call("gate release 1");
    for pending in [holding, streaming, asking] {
        pending.text();
    }
    node.await_call("p streams", json!([50]));
    assert_eq!(node.call("p notes"), json!(["x", "x", "x"]));
}

#[test]
fn one_tenants_open_calls_push_out_no_others() {
    let node = start_with_service("limits.open_calls = 16");
    let waiting = node.begin("call --tenant b own wait p 1 600000");
    node.await_call("p deferred", json!(1));
    node.ok("spawn --tenant a probe --name more");
    let open = node.begin("call --tenant a more wait p 2 600000");
    node.await_call("p deferred", json!(3));
    for _ in 0..10 {
        assert_says(call(&node, "a", "own wait p 2 600000"), "has 2 of this tenant's unanswered");
    }
    node.call("p release 9");
    assert_eq!([waiting.json(), open.json()], [json!(["9"]), json!(["9", "9"])]);
    assert_eq!(call(&node, "a", "own ask_tenant p"), "a");
}

#[test]
fn mail_for_a_service_keeps_its_tenant_through_a_checkpoint_and_its_senders_death() {
    let node = start_with_service("[node]\ncheckpoint = 'state'\nstop_timeout = '4s'");
    let _holding = hold(&node, "p");
    call(&node, "a", "own send_tenant p");
    node.ok("kill own --tenant a");
    node.ok("send --tenant b own stream p 9");
    node.await_actor("p", "mailbox", json!(4));
    let node = restart(node, "TERM");
    node.call("gate release 1");
    node.await_call("p streams", json!([9]));
    assert_eq!(node.call("p notes"), json!(["a"]));
}

#[test]
fn no_tenants_mail_keeps_a_service_from_its_stop() {
    let service = "[[actor]]\nname = 's'\nmodule = 'probe'\nargs = [{ stop_spins = false }]\n";
    let mut node = probes_with("", &format!("{service}{}services = ['s']", table("a")));
    deploy(&node, "a", &probes_of("own", ""));
    let load = |node: &Node| call(node, "a", &format!("own tell s {}", json!(vec!["work"; 256])));
    load(&node);
    // Other arguments restart the service.
    change_terms(&node, "stop_spins = false", "stop_panics = false");
    wait_until("the service's stop", || node.log().contains("[s] stopped with"));
    load(&node);
    node.ok("stop");
    assert!(node.await_end().success());
    assert_has(node.log(), "skips tenants' mail");
    assert_eq!(node.log().matches("[s] stopped with").count(), 2);
}
