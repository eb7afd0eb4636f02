//! `/healthz` and `/readyz`, for a process manager and a load balancer. They need no token, so they name no address.

use hyper::{Method, StatusCode};

use super::{Request, Response, response};
use crate::node::Node;

/// Returns `None` for any other request.
pub fn respond(node: &Node, request: &Request) -> Option<Response> {
    let (failure, troubles) = (node.runtime.stop.has_failed().then_some("the node has failed"), troubles(node));
    let is_good = match (request.method(), request.uri().path()) {
        // A restart would mend neither NATS nor the store, and would lose the actors in memory.
        (&Method::GET | &Method::HEAD, "/healthz") => failure.is_none(),
        (&Method::GET | &Method::HEAD, "/readyz") => troubles.is_empty(),
        _ => return None,
    };
    let lines = is_good.then_some("ok").into_iter().chain(failure).chain(troubles);
    let status = if is_good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Some(response(status, "text/plain; charset=utf-8", lines.flat_map(|line| [line, "\n"]).collect::<String>()))
}

/// The log has the details.
fn troubles(node: &Node) -> Vec<&'static str> {
    let (runtime, cluster) = (node.runtime, node.runtime.delivery().router.cluster());
    let all = [
        (!node.has_started(), "the node is starting"),
        (runtime.stop.is_requested(), "the node is stopping"),
        (runtime.stop.is_draining(), "the node is draining"),
        (cluster.is_some_and(|cluster| !cluster.is_connected()), "the node has no connection to NATS"),
        (
            cluster.is_some_and(|cluster| cluster.view().check_standing().is_err()),
            "the node is cut off from its cluster",
        ),
        (runtime.keys.queue.is_failing(), "the store fails, or does not answer"),
        (node.releases.status().trouble.is_some(), "the node cannot take its cluster's release"),
    ];
    all.into_iter().filter_map(|(holds, trouble)| holds.then_some(trouble)).collect()
}
