//! Watching a node from outside: `describe`, `trace`, `top`, metrics and the log.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::setup::*;

#[test]
fn describe_lists_methods_with_their_types() {
    let node = probes("");
    node.ok("spawn counter --name counter");
    assert_eq!(node.ok("describe counter"), "add(n: i64) -> i64\ntotal() -> i64\nreset()\nslow_total(ms: u64) -> i64");
    let add =
        json!({"name": "add", "args": [{"name": "n", "type": "i64"}], "returns": "i64", "hash": "05843e9194c7f938"});
    assert_eq!(node.begin("describe counter --json").json()[0], add);
    node.ok("spawn @/actors/mirror/mirror.wat --name mirror");
    assert_has(node.error("describe mirror"), "lists no methods");
    assert_has(node.error("describe nobody"), "no such actor");
}

#[test]
fn a_trace_shows_each_envelope_until_the_actor_ends() {
    let node = probes("a b");
    let mut trace = node.command("trace a --json").spawn().unwrap();
    let mut errors = BufReader::new(trace.stderr.take().unwrap()).lines();
    assert_eq!(errors.next().unwrap().unwrap(), "tracing a");
    node.call("b stream a 20");
    node.call("a sleeps [1]");
    node.ok("kill a");
    let output = trace.wait_with_output().unwrap();
    let lines: Vec<Value> = output.stdout.lines().map(|line| line.unwrap().parse().unwrap()).collect();
    assert!(output.status.success() && lines.len() == 22);
    for (number, line) in lines[..20].iter().enumerate() {
        assert_eq!([&line["kind"], &line["method"], &line["body"]], ["message", "number", &format!("{number:02x}")]);
    }
    assert_eq!(lines[0]["source"], node.actor("b")["address"]);
    assert_eq!([&lines[20]["body"], &lines[21]["kind"]], [r#"{"method":"sleeps","args":[[1]]}"#, "timer"]);
}

#[test]
fn a_tracer_that_does_not_read_holds_nobody_up_and_is_told_what_it_missed() {
    let node = probes("a b");
    let mut trace = node.command("trace a").spawn().unwrap();
    BufReader::new(trace.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    node.call("b stream a 20000");
    assert_eq!(node.call("a streams"), json!([20000]));
    node.ok("kill a");
    let output = trace.wait_with_output().unwrap();
    let count = |line: String| line.split_once(" missed").map_or(1, |(missed, _)| missed.parse().unwrap());
    let counts: Vec<u64> = output.stdout.lines().map(Result::unwrap).map(count).collect();
    assert!(counts.iter().sum::<u64>() == 20001 && counts.len() < 20001);
}

#[test]
fn top_sorts_the_actors_in_a_real_terminal() {
    let node = probes("gate busy blocked");
    assert_has(node.error("top"), "needs a terminal");
    node.ok("spawn counter --name \u{202e}odd");
    let _holder = hold(&node, "blocked");
    node.call("gate stream blocked 77");
    node.ok("send busy spin");
    let program = install("conda", "tmux tmux").join("tmux");
    let tmux = |args: &[&str]| {
        let mut tmux = Command::new(&program);
        let output = tmux.args(["-f", "/dev/null", "-S"]).arg(node.path("tmux")).args(args).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let await_first = |parts: [&str; 2]| {
        wait_for("the first row", || {
            let screen = tmux(&["capture-pane", "-p"]);
            let first = screen.lines().skip_while(|line| !line.contains("MAILBOX")).nth(1)?;
            parts.iter().all(|part| first.contains(part)).then_some(screen)
        })
    };
    let top =
        format!("{BINARY} top --control {} && touch {}", node.path("control").display(), node.path("done").display());
    tmux(&["new-session", "-d", "-x", "80", "-y", "24", &top]);
    let screen = await_first(["running-long", "busy"]);
    ["4 actors", "workers   0:", r"\u{202e}odd"].iter().for_each(|part| assert_has(&screen, part));
    tmux(&["send-keys", "b"]);
    await_first([" 77 ", "blocked"]);
    tmux(&["send-keys", "q"]);
    wait_until("top to end", || node.path("done").exists());
}

fn request(node: &Node, bytes: &[u8]) -> String {
    let line = node.await_log("metrics at");
    let (mut stream, mut answer) = (TcpStream::connect(line.rsplit('/').nth(1).unwrap()).unwrap(), String::new());
    stream.write_all(bytes).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    answer
}

#[test]
fn metrics_are_by_module_count_the_dead_and_pass_promtool() {
    let node = prepare("a b", "").run("--metrics 127.0.0.1:0");
    node.write("a\"b\\c.wat", crate::wat::module("", ""));
    node.ok("spawn a\"b\\c.wat");
    node.call("a stream b 10");
    node.error("call b panic now");
    let answer = request(&node, b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert_has(head, "200 OK");
    for sample in [
        r#"actors{module="probe"} 1"#,
        r#"actors{module="counter"} 0"#,
        r#"actors{module="a\"b\\c"} 1"#,
        r#"messages_total{module="probe"} 12"#,
        r#"failures_total{module="probe"} 1"#,
    ] {
        assert_has(body, &format!("\nwaspnest_{sample}\n"));
    }
    node.write("metrics", body);
    let mut check = Command::new(install("debian", "unpack prometheus").join("promtool"));
    let checked = check.args(["check", "metrics"]).stdin(File::open(node.path("metrics")).unwrap()).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    assert_has(request(&node, b"GET /other HTTP/1.1\n\n"), "404");
    assert_has(request(&node, b"\xff\n\n"), "400");
    assert_has(place().error("run @/actors/mirror/mirror.wat --metrics nowhere"), "cannot serve metrics at nowhere");
}

#[test]
fn the_log_has_levels_and_a_json_form() {
    let node = prepare("a", "").run("--log-format json");
    node.call(r#"a log "two\nlines\u009b\"" 1"#);
    let line = node.await_log("lines");
    let entry: Value = line.parse().unwrap();
    assert_eq!([&entry["level"], &entry["actor"], &entry["text"]], ["info", "a", "two\nlines\u{9b}\""]);
    assert!(line.is_ascii() && node.log().lines().all(|line| line.parse::<Value>().is_ok()));

    let quiet = prepare("a", "").run("--log error");
    quiet.call("a log unseen 1");
    quiet.error("call a panic seen");
    assert_eq!(quiet.await_log("seen"), quiet.log().trim_end());
}

#[test]
fn no_guest_can_pass_for_the_host_in_the_log() {
    let node = probes("");
    for name in ["node", "Cluster", "node]", "n\u{43e}de", "node\u{200b}"] {
        let address = node.ok(&format!("spawn probe --name {name}"));
        node.call(&format!("{address} log forged{address} 1"));
        assert_has(node.await_log(&format!("forged{address}")), &format!("{address}] forged"));
    }
    assert!(!node.log().lines().any(|line| line.contains("forged") && line.contains("[node]")));
    let node = prepare("node", "").run("--log-format json");
    node.call("node log forged 1");
    let sources = ["forged", "ready at"].map(|text| serde_json::from_str::<Value>(&node.await_log(text)).unwrap());
    assert!(sources[0]["source"] == "guest" && sources[0]["actor"] != "node" && sources[1]["source"] == "host");
}
