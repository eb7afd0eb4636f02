//! `run --http`.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn it_refuses_to_start_without_a_token() {
    for token in ["", " "] {
        assert_has(
            prepare("").with("WASPNEST_HTTP_TOKEN", token).error("run --http 127.0.0.1:0"),
            "set WASPNEST_HTTP_TOKEN",
        );
    }
    assert_has(prepare("").error("run --http nowhere"), "cannot serve HTTP at nowhere");
}

#[test]
fn curl_calls_and_sends_to_what_is_exposed() {
    let node = start("");
    let post = |path: &str, more: &[&str]| {
        let (token, url) = (format!("authorization: bearer {TOKEN}"), format!("http://{}{path}", node.http_address()));
        curl(
            &[&["--request", "POST", "--write-out", " %{http_code} %{content_type}", "--header", &token, &url], more]
                .concat(),
        )
    };
    let keyed = ["--data", "[5]", "--header", "Idempotency-Key: k"];
    assert_eq!(
        [post("/call/account/a/b/add", &keyed), post("/call/account/a%2Fb/add?x", &keyed)],
        ["5 200 application/json"; 2]
    );
    assert_eq!(post("/call/account/a/b/add", &["--data", "[ 5 ]", keyed[2], keyed[3]]), "5 200 application/json");
    assert_eq!(
        post("/send/account/a/b/add", &["--data", "[1]", "--header", "Transfer-Encoding: chunked"]),
        "null 202 application/json"
    );
    assert_eq!(post("/call/account/a/b/balance", &[]), "6 200 application/json");
    assert_eq!(post("/call/sink/note", &["--data", r#"["<b>"]"#]), "1 200 application/json");
}

#[test]
fn each_failure_is_json_with_a_fitting_status() {
    let node = start("");
    let address = node.actor("sink")["address"].as_str().unwrap().to_string();
    let (token, long) = (format!("Authorization: Bearer {TOKEN}\r\n"), "k".repeat(257));
    let keyed = |key: &str| format!("{token}Idempotency-Key: {key}\r\n");
    for (start, headers, body, status, kind) in [
        ("POST /call/account/a/add", "", "[1]", 401, "unauthorized"),
        ("POST /call/account/a/add", "Authorization: Bearer wrong\r\n", "[1]", 401, "unauthorized"),
        ("GET /call/account/a/balance", &token, "", 405, "invalid"),
        ("POST /other", &token, "", 404, "not-found"),
        ("POST /call/sink/notes", &token, "", 404, "not-exposed"),
        (&format!("POST /call/{address}/note"), &token, "", 404, "not-exposed"),
        ("POST /call/plain/a/note", &token, "", 404, "not-exposed"),
        ("POST /call/account/a/other", &token, "", 404, "unknown-method"),
        ("POST /send/account/a/other", &token, "", 404, "unknown-method"),
        ("POST /call/account/a/add", &token, "[\"x\"]", 400, "bad-arguments"),
        ("POST /send/account/a/add", &token, "[]", 400, "bad-arguments"),
        ("POST /call/account/a/add", &token, "{\"n\": 1}", 400, "invalid"),
        ("POST /call/account/a/add", &token, "[1], \"method\": \"x\"", 400, "invalid"),
        ("POST /call/account/%ff/add", &token, "[1]", 400, "invalid"),
        (&format!("POST /call/account/{long}/add"), &token, "[1]", 400, "invalid"),
        ("POST /call/account/a/add", &keyed(&long), "[1]", 400, "invalid"),
        ("POST /call/sink/note", &keyed("k"), "[\"x\"]", 400, "invalid"),
        ("POST /call/account/a/transfer", &token, "[\"b\", 1]", 422, "failed"),
        ("POST /call/account/a/add_then_panic", &token, "[1]", 500, "died"),
    ] {
        let request = format!("{start} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        let (found, error) = client(&node).exchange(request.as_bytes()).unwrap();
        assert_eq!(
            (found, &error["kind"], error["error"].is_string()),
            (status, &json!(kind), true),
            "{start}: {error}"
        );
    }
    assert_eq!((node.call("account/a balance"), notes(&node, "sink")), (json!(0), vec![]));
}

#[test]
fn bodies_connections_and_slow_clients_are_bounded() {
    allow_all_descriptors();
    let node = start("");
    let (address, head) =
        (node.http_address(), format!("POST /call/account/a/add HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n"));
    let status = |request: String| client(&node).exchange(request.as_bytes()).unwrap().0;
    assert_eq!(status(format!("{head}Content-Length: 5000000\r\n\r\n")), 413);
    let chunks = format!("1000\r\n{}\r\n", " ".repeat(4096)).repeat(1024);
    assert_eq!(status(format!("{head}Transfer-Encoding: chunked\r\n\r\n{chunks}1\r\n ")), 413);
    assert_eq!(status(format!("{head}X: {}", "x".repeat(16_384 - 3 - head.len()))), 431);

    let (mut slow_body, mut slow_head) = (client(&node), TcpStream::connect(&address).unwrap());
    slow_head.write_all(head.as_bytes()).unwrap();
    std::thread::scope(|scope| {
        let late =
            scope.spawn(|| slow_body.exchange(format!("{head}Content-Length: 3\r\n\r\n[").as_bytes()).unwrap().0);
        let mut idle = Vec::new();
        let refusal = wait_for("a refusal", || {
            idle.extend((0..1400).map(|_| TcpStream::connect(&address).unwrap()));
            Some(client(&node).post("/call/account/a/balance", &json!([]), None).ok()?)
                .filter(|(status, _)| *status != 200)
        });
        assert_eq!(refusal, (503, json!({"error": "too many connections", "kind": "limit"})));
        assert_eq!(
            (late.join().unwrap(), slow_head.read(&mut [0]).unwrap(), idle[0].read(&mut [0]).unwrap()),
            (408, 0, 0)
        );
    });
    wait_until("room again", || {
        client(&node).post("/call/account/a/add", &json!([1]), Some("k")).is_ok_and(|answer| answer.1 == 1)
    });
}

#[test]
fn a_call_that_is_under_way_at_a_stop_gets_its_answer() {
    let node = start("");
    let mut client = client(&node);
    std::thread::scope(|scope| {
        let call = scope.spawn(move || client.post("/call/vault/a/slowly", &json!([1000]), None).unwrap());
        wait_until("the call to begin", || !stored_notes(&node, "vault/a").is_null());
        node.ok("stop");
        assert_eq!(call.join().unwrap(), (200, json!(2)));
    });
}
