//! Each tenant has names, topics, modules and keys of its own.

use super::*;

#[test]
fn two_tenants_and_the_operator_use_the_same_names_topics_and_keys_and_never_meet() {
    let node = start("");
    for tenant in ["a", "b"] {
        deploy(&node, tenant, &probes_of("p gate @one", DURABLE));
        assert_eq!(call(&node, tenant, "p subscribe news"), "ok");
    }
    assert_eq!(node.call("p subscribe news"), "ok");
    for tenant in ["a", "b"] {
        assert_eq!(call(&node, tenant, &format!("gate publish news {tenant}")), "ok");
        call(&node, tenant, "gate greet @one");
        assert_eq!(call(&node, tenant, "p notes"), json!([tenant]));
        assert_eq!(
            call(&node, tenant, "@one notes"),
            json!([format!("hello from {}", address(&node, tenant, "gate"))])
        );
    }
    assert_eq!(node.call("p notes"), json!([]));
    assert_eq!([("a", 5), ("b", 7)].map(|(tenant, n)| call(&node, tenant, &format!("account/x add {n}"))), [5, 7]);
    call(&node, "a", "account/x transfer y 2");
    node.await_call("--tenant a account/y balance", json!(2));
    assert_eq!((call(&node, "b", "account/y balance"), call(&node, "a", "vault/k key")), (json!(0), json!("k")));
    assert_eq!(node.ok("store keys account --tenant a"), "x\ny");
    assert_has(node.ok("state account/x --tenant b"), "7");
    assert_has(node.error("call account/x balance"), "no such actor");
    assert_has(refusal(&node, "a", "p spawn_child counter c null false"), "no module counter");
}

#[test]
fn a_guest_sees_its_own_names_in_errors_and_gaps() {
    let node = start("");
    deploy(&node, "a", &probes_of("p gate", "limits.mailbox = 2"));
    assert_eq!(refusal(&node, "a", "missing notes").trim(), "error: no such actor: missing");
    assert_says(call(&node, "a", "gate register p null"), "the name p is taken");
    call(&node, "a", "p subscribe news");
    call(&node, "a", "p publish news 1,2,3,4");
    wait_until("the gap", || node.begin("call --tenant a p notes").output().1.ends_with(b"\"gap in news\"]\n"));
}

#[test]
fn a_command_for_one_tenant_reaches_no_other() {
    let node = start("");
    deploy(&node, "a", &probes_of("mine", ""));
    deploy(&node, "b", &probes_of("theirs", DURABLE));
    call(&node, "b", "account/x add 1");
    let others = [address(&node, "b", "theirs"), address(&node, "b", "account/x"), ":b:theirs".into(), "p".into()];
    for target in others.into_iter().chain([node.actor("p")["address"].as_str().unwrap().into()]) {
        for command in [
            "call # notes",
            "send # notes",
            "kill #",
            "signal # 1",
            "describe #",
            "trace #",
            "state #",
            "upgrade # probe",
        ] {
            assert_has(node.error(&format!("{} --tenant a", command.replace('#', &target))), "no such actor");
        }
    }
    assert_eq!(
        actors(&node, "a").iter().map(|actor| [&actor["name"], &actor["tenant"]]).collect::<Vec<_>>(),
        [["mine", "a"]]
    );
    assert_has(node.ok("ps"), ":b:probe     :b:theirs");
    assert_eq!(node.call(":b:theirs notes"), json!([]));
    assert_has(node.error("call p greet :b:theirs"), "no such actor");
    for command in ["stop", "drain", "checkpoint file", "store backup file", "run"] {
        assert_has(node.begin(&format!("{command} --tenant a")).output().2, "takes no --tenant");
    }
    assert_has(node.error("ps --tenant c"), "the manifest has no [tenant.c]");
}

#[test]
fn a_token_reaches_only_what_its_tenant_exposes() {
    let node = prepare_with("token = '${A_TOKEN}'\n").with("A_TOKEN", "of-a").run("--http 127.0.0.1:0");
    ["a", "b"].iter().for_each(|tenant| _ = deploy(&node, tenant, &probes_of("p", DURABLE)));
    let mut client = Client::connect(&node.http_address(), PATIENCE).unwrap();
    let mut post = |token: &str, path: &str| {
        let request =
            format!("POST /call/{path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: 3\r\n\r\n[4]");
        client.exchange(request.as_bytes()).or_else(|_| {
            client = Client::connect(&node.http_address(), PATIENCE).unwrap();
            client.exchange(request.as_bytes())
        })
    };
    assert_eq!(post("of-a", "account/x/add").unwrap(), (200, json!(4)));
    for (token, path) in [("of-a", ":b:account/x/add"), ("of-a", "p/note"), ("test-token", ":a:account/x/add")] {
        assert_eq!(post(token, path).unwrap().0, 404, "{path}");
    }
    assert_eq!(["a", "b"].map(|tenant| call(&node, tenant, "account/x balance")), [4, 0]);
    node.ok("tenant suspend a");
    assert_eq!(post("of-a", "account/x/add").unwrap().1["kind"], "suspended");
    node.ok("tenant resume a");
    let report = change_terms(&node, "${A_TOKEN}", "new-of-a");
    assert!(report.contains("~ tenant a: other token") && !report.contains("of-a"), "{report}");
    assert_eq!(["of-a", "new-of-a"].map(|token| post(token, "account/x/add").unwrap().0), [401, 200]);
}

#[test]
fn the_log_the_crashes_and_the_usage_can_be_read_by_tenant() {
    let node = prepare_with("").run("--metrics 127.0.0.1:0 --log-format json");
    for tenant in ["a", "b"] {
        deploy(&node, tenant, &probes_of("p node", DURABLE));
        call(&node, tenant, &format!("p log said-by-{tenant} 1"));
    }
    refusal(&node, "a", "node panic oops");
    call(&node, "a", "account/x add 1");
    let log = wait_for("the log", || Some(node.ok("log --tenant a")).filter(|log| log.contains("oops")));
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["tenant"] == "a") && !log.contains("said-by-b"), "{log}");
    assert!(lines.iter().any(|line| line["actor"] == ":a:p" && line["text"] == "said-by-a"), "{log}");
    assert_eq!(["a", "b"].map(|tenant| node.ok(&format!("crashes --tenant {tenant}")).contains("oops")), [true, false]);

    wait_until("the store to be measured", || usage(&node, "a")["stored_rows"] == 1);
    let all = node.begin("stats --json").json()["tenants"].take();
    assert_eq!([&all["a"]["actors"], &all["b"]["actors"], &all["b"]["stored_bytes"]], [2, 2, 0]);
    for key in ["cpu_seconds", "memory_bytes", "messages", "stored_bytes"] {
        assert!(all["a"][key].as_f64() > Some(0.0), "{key}");
    }
    assert_has(node.ok("tenant list"), "running       1       2");
    let line: Value =
        serde_json::from_str(node.log().lines().find(|line| line.contains("metrics at")).unwrap()).unwrap();
    let metrics = curl(&[line["text"].as_str().unwrap().trim_start_matches("metrics at ")]);
    for part in ["waspnest_tenant_stored_rows{tenant=\"a\"} 1\n", "waspnest_actors{module=\":b:probe\"} 2\n"] {
        assert_has(&metrics, part);
    }
}
