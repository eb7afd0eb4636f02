//! Tenants on several nodes.

use super::services::EXPORTS;
use super::*;
use crate::cluster::{LONG_LEASE, await_members, id, member};

fn join(nats: &Server, postgres: Option<&Server>, tables: &str) -> Node {
    let node = member(&nats.address(), "p gate", &format!("{tables}\n{LONG_LEASE}"));
    postgres.iter().fold(node, |node, postgres| node.with("WASPNEST_STORE", postgres.postgres_url())).run("--workers 2")
}

/// Two nodes, which each have the operator's probes `p` and `gate`.
pub fn start(nats: &Server, postgres: Option<&Server>, tables: &str) -> [Node; 2] {
    let nodes = [(); 2].map(|()| join(nats, postgres, tables));
    await_members(&nodes.each_ref());
    nodes
}

fn await_answer(node: &Node, tenant: &str, words: &str) -> Value {
    wait_for(words, || serde_json::from_slice(&node.begin(&format!("call --tenant {tenant} {words}")).output().1).ok())
}

#[test]
fn a_deploy_a_suspension_and_a_removal_reach_every_node_and_one_that_joins_later() {
    let (nats, postgres, tables) = (Server::nats(""), Server::postgres(""), table("a") + &table("b"));
    let [one, two] = start(&nats, Some(&postgres), &tables);
    for tenant in ["a", "b"] {
        deploy(&one, tenant, &probes_of("p @solo", &format!("grants.spawn_remote = ['probe']\n{DURABLE}")));
        assert_eq!(call(&two, tenant, "p subscribe @news"), "ok");
        call(&two, tenant, &format!("@solo note {tenant}"));
        (0..8).for_each(|key| assert_eq!(call(&two, tenant, &format!("account/{key} add 1")), 1));
    }
    call(&one, "a", "p publish @news across");
    two.await_call("--tenant a p notes", json!(["across"]));
    assert_eq!([call(&two, "b", "p notes"), call(&one, "b", "@solo notes")], [json!([]), json!(["b"])]);
    call(&one, "a", &format!("p spawn_on {} probe far false", id(&two)));
    assert_eq!(actor(&two, "a", "far")["tenant"], "a");
    let listed = one.begin("ps --cluster --json --tenant a --module probe").json();
    assert_eq!(listed.as_array().unwrap().len(), 4);
    // The operator's deploy must leave the tenants' code in NATS.
    one.ok("deploy");

    two.ok("tenant suspend a");
    one.ok(&format!("kill {} --tenant a", address(&two, "a", "far")));
    let three = join(&nats, Some(&postgres), &tables);
    [&one, &three].iter().for_each(|node| assert_has(refusal(node, "a", "p notes"), "suspended"));
    assert_eq!(call(&three, "b", "p notes"), json!([]));
    three.ok("tenant resume a");
    assert_eq!([call(&three, "a", "p notes"), call(&two, "a", "p notes")], [json!([]), json!(["across"])]);

    refusal(&two, "a", "p panic oops");
    one.ok("tenant remove a --data");
    assert!(!two.ok("crashes --tenant a").contains("oops") && !two.ok("log --tenant a").contains("oops"));
    assert_eq!(three.ok("ps --cluster --json --tenant a"), "[]");
    deploy(&three, "a", DURABLE);
    for key in 0..8 {
        assert_eq!(["a", "b"].map(|tenant| call(&one, tenant, &format!("account/{key} add 1 --timeout 1min"))), [1, 2]);
    }
}

#[test]
fn tenants_durable_modules_cannot_outgrow_the_lease() {
    let (nats, postgres, name) = (Server::nats(""), Server::postgres(""), "t".repeat(64));
    let node = join(&nats, Some(&postgres), &(table(&name) + "budgets = { modules = 1100, package_size = '1 GiB' }"));
    std::fs::create_dir(node.path("many")).unwrap();
    node.write("many/m.wat", "(module)");
    let module = |number| format!("[module.{number:064}]\nfile = 'm.wat'\ndurable = true\n");
    node.write("many/waspnest.toml", String::from_iter((0..1010).map(module)));
    assert_has(node.error(&format!("deploy --tenant {name} many")), "durable modules have at most 128.0 KiB");
}

#[test]
fn a_tenants_singleton_moves_with_a_drain_and_comes_back_after_its_node_has_stopped() {
    let nats = Server::nats("");
    let [one, two] = start(&nats, None, &table("a"));
    deploy(&one, "a", &format!("{PATIENT}[module.tally]\nfile = 'tally.wasm'\n[[actor]]\nname = '@tally'"));
    call(&two, "a", "@tally number 0");
    assert_has(one.ok("drain"), "tenant a: @tally ");
    assert_eq!((await_answer(&one, "a", "@tally count"), actors(&two, "a").len()), (json!(1), 1));
    let three = join(&nats, None, &table("a"));
    two.ok("stop");
    assert_eq!(await_answer(&three, "a", "@tally count"), 0);
}

#[test]
fn a_service_on_another_node_learns_the_tenant_and_takes_its_mail_in_order_within_the_quota() {
    let nats = Server::nats("");
    let [one, two] = start(&nats, None, &format!("{}{EXPORTS}{}", table("a"), table("b")));
    ["a", "b"].iter().for_each(|tenant| _ = deploy(&one, tenant, &probes_of("own", "")));
    let service = one.actor("p")["address"].as_str().unwrap().to_owned();
    assert_eq!(call(&two, "a", &format!("own ask_tenant {service}")), "a");
    assert_has(refusal(&two, "b", &format!("own ask_tenant {service}")), "no such actor");
    let holding = crate::setup::hold(&one, "p");
    call(&two, "a", &format!("own stream {service} 500"));
    one.await_actor("p", "mailbox", json!(3));
    one.call("gate release 1");
    holding.text();
    one.await_call("p streams", json!([500]));
}
