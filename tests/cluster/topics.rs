//! Topics across nodes.

use super::*;

#[test]
fn a_global_topic_reaches_every_node_in_order_and_a_plain_one_only_its_own() {
    let nats = Server::nats("");
    let nodes: [_; 3] = cluster(&nats, LONG_LEASE);
    for (node, topic) in nodes.iter().flat_map(|node| [(node, "@news"), (node, "news")]) {
        assert_eq!(node.call(&format!("p subscribe {topic}")), "ok");
    }
    nodes[0].call("gate publish news local");
    nodes[0].call(&format!("gate publish_numbers @news {}", many(50_000)));
    nodes.iter().for_each(|node| node.await_call("p streams", json!([many(50_000)])));
    assert_eq!(nodes.each_ref().map(|node| node.call("p notes")), [json!(["local"]), json!([]), json!([])]);
}

#[test]
fn a_partition_is_a_gap_as_it_begins_and_as_it_ends() {
    let nats = Server::nats("");
    let wire = Relay::to(nats.address());
    let [a, b] = [nats.address(), wire.address()].map(|server| member(&server, "p", "").run(""));
    await_members(&[&a, &b]);
    b.call("p subscribe @news");
    wire.cut();
    b.await_call("p notes", json!(["gap in @news"]));
    assert_says(b.call("p publish @news refused"), "NodeDown");
    assert_eq!(a.call("p publish @news lost"), "ok");
    await_members(&[&a]);
    wire.mend();
    await_members(&[&a, &b]);
    a.call("p publish @news found");
    b.await_call("p notes", json!(["gap in @news", "gap in @news", "found"]));
}
