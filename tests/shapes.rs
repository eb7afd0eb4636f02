//! Two sides whose types differ never misread a message.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use crate::setup::*;
use crate::{simulation, wat};

/// What a till has seen of a payment that it has read correctly.
const PAID: &str = "1 gems, 500 gold";

const DUAL: u32 = 0xb500_0000;

fn released() -> String {
    root().join("tests/guests/shape-old/released.wasm").display().to_string()
}

/// Writes a manifest with the modules `old`, `new` and `released`, an actor of each under the same name, and then `more`.
/// `released` has the types of `old`.
fn prepare_tills(more: &str) -> Node {
    let node = place();
    let module = |(name, file)| {
        format!(
            "[module.{name}]\nfile = '{file}'\ngrants.spawn = ['old', 'new', 'released']\n[[actor]]\nname = '{name}'\n"
        )
    };
    let modules =
        [("old", guest("shape_old")), ("new", guest("shape_new")), ("released", &released())].map(module).concat();
    let limits = "[limits]\ncall_timeout = '10min'\ntime = '10min'";
    node.write("waspnest.toml", format!("{limits}\n{modules}{more}"));
    node
}

fn tills() -> Node {
    prepare_tills("").run("--workers 2")
}

/// `from` uses a method of `to`. The words are `FROM TO METHOD HOW`.
fn drive(node: &Node, words: &str) -> Pending {
    let words: Vec<_> = words.split(' ').collect();
    node.begin_with(&format!("call {} drive", words[0]), json!(words[1..]))
}

#[track_caller]
fn seen(node: &Node, till: &str) -> Value {
    node.call(&format!("{till} seen"))
}

#[test]
fn arguments_of_another_shape_are_refused_with_the_name_of_their_type() {
    let node = tills();
    assert_has(
        drive(&node, "old new pay call").error(),
        "wrong types for pay: the caller has another shape of Pay; this actor has (Pay) -> (); Pay = {gold: u64, gems: u64}",
    );
    drive(&node, "old new pay 1").text();
    assert_has(node.await_log("a message from"), "another shape of Pay");
    drive(&node, "old old pay call").text();
    assert_eq!([seen(&node, "new"), seen(&node, "old")], [json!([]), json!([PAID])]);
}

#[test]
fn a_reply_of_another_shape_is_refused_before_the_handler_runs() {
    let node = tills();
    assert_has(drive(&node, "new old receipt call").error(), "another shape of Receipt");
    assert_eq!(seen(&node, "old"), json!([]));
}

#[test]
fn the_methods_whose_types_agree_work_between_any_two_versions() {
    let node = tills();
    for from in ["old", "new", "released"] {
        for to in ["old", "new", "released"] {
            assert_eq!(drive(&node, &format!("{from} {to} order call")).json(), "Tea { cups: 2 }");
            assert_has(drive(&node, &format!("{from} {to} long_order call")).text(), "Both(Tea { cups: 39 }, Both(");
        }
    }
}

#[test]
fn a_released_guest_gets_messages_in_rows_and_from_topics() {
    let node = prepare_tills("").run("--workers 1");
    drive(&node, "old released pay 100").text();
    drive(&node, "old released pay_each 100").text();
    drive(&node, "old new pay 100").text();
    drive(&node, "released old pay 100").text();
    for till in ["old", "new", "released"] {
        node.call(&format!("{till} subscribe news"));
    }
    drive(&node, "old news pay publish").text();
    assert_eq!(
        ["released", "old", "new"].map(|till| seen(&node, till)),
        [201, 101, 0].map(|count| json!(vec![PAID; count]))
    );
}

#[test]
fn a_type_that_cannot_be_traced_is_read_by_name() {
    let node = tills();
    drive(&node, "old new pay_each call").text();
    drive(&node, "old released pay_each call").text();
    assert_eq!([seen(&node, "new"), seen(&node, "released")], [json!([PAID]), json!([PAID])]);
    assert_eq!(drive(&node, "old new echo call").json(), format!("{:?}", json!({"a": [1, null]})));
    assert_has(drive(&node, "released new echo call").error(), "needs `#[protocol(self_describing)]`");
}

#[test]
fn the_arguments_of_a_spawn_are_read_by_name() {
    let node = tills();
    for (parent, module) in [("old", "new"), ("new", "old"), ("old", "released"), ("released", "old")] {
        node.call(&format!("{parent} spawn {module} {parent}-{module}"));
        assert_eq!(seen(&node, &format!("{parent}-{module}")), json!([PAID]));
    }
    let node = prepare_tills(&format!("[module.counter]\nfile = '{}'", guest("counter")));
    let manifest = std::fs::read_to_string(node.path("waspnest.toml")).unwrap();
    node.write("waspnest.toml", manifest.replace("spawn = [", "spawn = ['counter', "));
    assert_has(node.run("").error("call old spawn counter child"), "(they are core::option::Option<i64>)");
}

#[test]
fn a_self_describing_protocol_takes_added_fields_and_any_serde_type() {
    let node = tills();
    assert_eq!(node.call("old drive_diary new write"), r#"Entry { day: 3, text: "rain" }"#);
    assert_eq!(seen(&node, "new"), json!([r#"Entry { stars: 0, text: "rain", day: 3 }"#]));
    assert_eq!(node.call("new drive_diary old write"), r#"Entry { stars: 0, text: "sun", day: 4 }"#);
    assert_eq!(node.call("new drive_diary old pages"), "1");
    let rich = json!({"event": {"type": "Joined", "name": "ann"}, "ids": [1, "b"], "more": [1.5, null]});
    assert_eq!(serde_json::from_str::<Value>(&text(&node, "old drive_diary new rich")).unwrap(), rich);
    assert_has(node.error("call old drive_diary released pages"), "not raw bytes");
}

fn hash(signature: &str) -> [u8; 8] {
    let fnv = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    signature.bytes().fold(0xcbf2_9ce4_8422_2325, fnv).to_le_bytes()
}

/// The answers to self-describing requests for methods of `old`: the reply's bytes, or the cause of the failure.
fn ask_by_name(requests: &[(&str, &[u8])]) -> Vec<Result<Vec<u8>, (u32, String)>> {
    let step = |(signature, args): &(&str, &[u8])| {
        format!("{}\n", json!({"Call": {"to": "old", "format": 4, "body": ([&hash(signature), *args].concat())}}))
    };
    let input: String = requests.iter().map(step).collect();
    let answers = prepare_tills("").feed("simulate . --seed 1", input.as_bytes()).text();
    answers.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn any_method_takes_a_self_describing_request_and_survives_a_bad_one() {
    let nested = |levels| [vec![0x81; levels], vec![0]].concat();
    let answers = ask_by_name(&[
        ("pay(Pay)->()", b"\x81\xa1\x64gold\x05"),
        ("echo(Value)->Value", &nested(100_000)),
        ("echo(Value)->Value", b"\x81\x9a\xff\xff\xff\xff"),
        ("echo(Value)->Value", &nested(100)),
        ("pay(Pay)->()", b"\x81\xa2\x64gold\x05\x64gems\x02"),
        ("seen()->Vec<String>", b"\x80"),
    ]);
    let causes = ["(with Pay): missing field `gems`", "nested too deeply", "malformed or cut short"];
    causes.iter().zip(&answers).for_each(|(cause, answer)| assert_has(&answer.as_ref().unwrap_err().1, cause));
    assert_eq!(answers[3..], [Ok(nested(99)), Ok(vec![0xf7]), Ok(b"\x81\x6e2 gems, 5 gold".to_vec())]);
}

#[test]
fn a_simulation_checks_shapes_too() {
    let drive = |to| json!({"Call": simulation::mail("old", "drive", json!([to, "receipt", "call"]))});
    let answers = simulation::simulate(&prepare_tills(""), 1, &[drive("new"), drive("released")]);
    assert_says(answers[0].clone(), "another shape of Receipt");
    assert_eq!(answers[1], "Receipt { paid: 7, owed: 2 }");
}

#[test]
fn a_simulation_tells_which_part_of_a_dual_request_was_answered() {
    let hash = hash("seen()->Vec<String>");
    let body = [&hash[..], &hash, b"\x80\x08\0\0\0"].concat();
    let step = |to| format!("{}\n", json!({"Call": {"to": to, "format": DUAL, "body": body, "appends_format": true}}));
    let answers = prepare_tills("").feed("simulate . --seed 1", (step("old") + &step("released")).as_bytes()).text();
    assert_eq!(answers.lines().skip(1).collect::<Vec<_>>(), [r#"{"Ok":[128,4,0,0,0]}"#, r#"{"Ok":[0,2,0,0,0]}"#]);
}

#[test]
fn a_call_with_an_idempotency_key_is_checked_and_so_is_its_stored_reply() {
    let node = prepare_tills(&format!("[module.vault]\nfile = '{}'\ndurable = true", guest("shape_old"))).run("");
    assert_has(drive(&node, "new vault/a receipt keyed").error(), "another shape of Receipt");
    for _ in 0..2 {
        assert_eq!(drive(&node, "old vault/a receipt keyed").json(), "Receipt { paid: 7, owed: 2 }");
    }
    assert_has(drive(&node, "new vault/a receipt keyed").error(), "Receipt: it was written for types of another shape");
    assert_eq!(seen(&node, "vault/a"), json!(["receipt"]));
}

#[test]
fn a_trace_names_the_method_in_each_format() {
    let node = tills();
    let mut trace = node.command("trace new --json").spawn().unwrap();
    BufReader::new(trace.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    drive(&node, "old new order call").text();
    drive(&node, "old new pay_each call").text();
    node.call("old drive_diary new write");
    node.ok("kill new");
    let output = trace.wait_with_output().unwrap();
    let method = |line: String| line.parse::<Value>().unwrap()["method"].clone();
    let methods: Vec<_> = output.stdout.lines().map(Result::unwrap).map(method).collect();
    assert_eq!(methods, ["order", "pay_each", "write"]);
}

#[test]
fn a_native_actor_reads_the_binary_body() {
    let gold = |(pays,): (BTreeMap<String, (u64, u64)>,)| if pays["a@b"] == (1, 500) { Ok(()) } else { Err("misread") };
    let native = waspnest::Native::default()
        .method("receipt() -> Receipt", |()| Ok::<_, String>((7_u64, 2_u64)))
        .method("pay_each(BTreeMap<Email, Pay>)", gold);
    let place = prepare_tills("");
    let node = waspnest::Node::builder(place.path("")).unwrap().native("native", native).start().unwrap();
    let drive = |method| node.call::<String>("old", "drive", ("native", method, "call")).unwrap();
    assert_eq!([drive("receipt"), drive("pay_each")], ["Receipt { paid: 7, owed: 2 }", "()"]);
    let refusal = node.call::<String>("old", "drive_diary", ("native", "pages")).unwrap_err();
    assert_has(refusal.to_string(), "takes no self-describing messages");
}

#[test]
fn the_code_that_an_actor_has_now_decides_after_an_upgrade_and_a_checkpoint() {
    let mut node = tills();
    drive(&node, "old released pay call").text();
    node.ok(&format!("upgrade released {}", guest("shape_new")));
    node.ok("checkpoint state");
    node.signal("KILL");
    node.await_end();
    let node = node.run("--restore state");
    assert_has(drive(&node, "old released pay call").error(), "another shape of Pay");
    drive(&node, "new released pay call").text();
    assert_eq!(seen(&node, "released"), json!([PAID, PAID]));
}

#[test]
fn a_guest_without_the_sdk_sees_a_fingerprint_only_if_it_describes_shapes() {
    let node = tills();
    let record = format!(
        "(if (i32.eq (local.get $kind) (i32.const 1)) (then (i32.store (i32.const 0) (local.get $format))) (else {}))",
        wat::reply(0, 8)
    );
    wat::spawn(&node, "plain", "", &record);
    wat::spawn(&node, "shaped", r#"(func (export "describe-shapes") (result i32) (i32.const 8))"#, &record);
    let format = |name: &str, method: &str| {
        drive(&node, &format!("old {name} {method} 1")).text();
        wat::call(&node, name, &[])[0] as u32
    };
    assert_eq!([format("plain", "pay"), format("plain", "pay_each"), format("shaped", "pay_each")], [2, 2, DUAL]);
    assert!((DUAL + 1..DUAL + (1 << 24)).contains(&format("shaped", "pay")));
}

#[test]
fn a_fingerprint_crosses_to_another_node() {
    let nats = Server::nats("");
    let url = format!("nats://{}", nats.address());
    let [here, there] =
        [(); 2].map(|()| prepare_tills("[cluster]\nlease = '1min'").with("WASPNEST_NATS", &url).run(""));
    let address = |name| there.actor(name)["address"].as_str().unwrap().to_string();
    let pay = |name| drive(&here, &format!("old {} pay call", address(name)));
    wait_until("the nodes to meet", || pay("released").output().0 == Some(0));
    assert_has(pay("new").error(), "another shape of Pay");
    assert_eq!([seen(&there, "released")[0].clone(), seen(&there, "new")], [json!(PAID), json!([])]);
}

#[test]
fn a_module_describes_its_shapes_without_an_init_or_any_import() {
    let describe = |name| {
        let engine = wasmtime::Engine::default();
        let module = wasmtime::Module::from_binary(&engine, &std::fs::read(guest(name)).unwrap()).unwrap();
        let (mut store, mut linker) = (wasmtime::Store::new(&engine, ()), wasmtime::Linker::new(&engine));
        linker.define_unknown_imports_as_traps(&module).unwrap();
        let instance = linker.instantiate(&mut store, &module).unwrap();
        let export = instance.get_typed_func::<(), u32>(&mut store, "describe-shapes").unwrap();
        let result = export.call(&mut store, ()).unwrap() as usize;
        let memory = instance.get_memory(&mut store, "memory").unwrap().data(&store);
        let [start, len] = [0, 1].map(|word| u32::from_le_bytes(memory[result..].as_chunks().0[word]) as usize);
        String::from_utf8(memory[start..][..len].into()).unwrap()
    };
    assert_eq!(describe("counter"), "");
    let lines = describe("shape_old");
    assert_has(&lines, "\tcompact\t(Pay) -> ()\tPay = {gems: u64, gold: u64}\n");
    assert_has(&lines, "\tby-name\t(Entry) -> Entry\tEntry = {day: u8, text: String}\n");
}

#[test]
fn the_second_encoding_of_a_spawns_arguments_does_not_count_toward_their_limit() {
    let node = probes_with("a", "limits.message_size = 10000");
    let plan = json!({"init_fails": "x".repeat(6000)});
    assert_has(node.begin_with("call a spawn_within", json!([plan, 60_000])).text(), "xxxx");
}
