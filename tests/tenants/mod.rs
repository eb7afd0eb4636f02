//! Tenants: applications that the operator does not trust, side by side.

mod budgets;
mod ceiling;
mod cluster;
mod isolation;
mod life;
mod neighbours;
mod services;
mod spy;

use crate::setup::*;

/// Deadlines are far off, so a busy machine meets none.
const PATIENT: &str = "limits.call_timeout = '10min'\nlimits.time = '10min'\n";

/// The table of a tenant. More keys can follow it.
fn table(name: &str) -> String {
    format!("[tenant.{name}]\n{PATIENT}")
}

/// A node with the operator's probes `p` and `gate`, and the tenants `a` and `b`. `of_a` goes in the table of `a`.
fn prepare_with(of_a: &str) -> Node {
    prepare("p gate", &format!("{}{}{of_a}\n", table("b"), table("a")))
}

fn start(of_a: &str) -> Node {
    prepare_with(of_a).run("--workers 2")
}

/// Writes a folder with a manifest, and with the test guests that it names as `NAME.wasm`.
fn write_upload(node: &Node, folder: &str, manifest: &str) {
    std::fs::create_dir_all(node.path(folder)).unwrap();
    node.write(&format!("{folder}/waspnest.toml"), manifest);
    let files = manifest.split('\'').filter(|word| word.ends_with(".wasm") && !word.contains('/'));
    files.for_each(|file| _ = std::fs::copy(guest(file), node.path(folder).join(file)).unwrap());
}

fn begin_deploy(node: &Node, tenant: &str, manifest: &str) -> Pending {
    write_upload(node, tenant, manifest);
    node.begin(&format!("deploy --tenant {tenant} {tenant} --timeout 1min"))
}

#[track_caller]
fn deploy(node: &Node, tenant: &str, manifest: &str) -> String {
    begin_deploy(node, tenant, manifest).text()
}

/// A tenant's manifest with probes of these names. `more` goes under `[module.probe]`, until it starts another table.
fn probes_of(names: &str, more: &str) -> String {
    let actor = |name| format!("[[actor]]\nname = '{name}'\nmodule = 'probe'\n");
    let actors: String = names.split_whitespace().map(actor).collect();
    format!("{PATIENT}[module.probe]\nfile = 'probe.wasm'\ngrants.spawn = ['*']\n{more}\n{actors}")
}

/// The durable modules `account` and `vault`.
const DURABLE: &str = "[module.account]\nfile = 'accounts.wasm'\ndurable = true\nexpose = true\n\
    [module.vault]\nfile = 'vault.wasm'\ndurable = true\n";

/// The actor `busy`, which starts actors that compute.
const BUSY: &str = "[module.busy]\nfile = 'busy.wasm'\ngrants.spawn = ['busy']\n[[actor]]\nname = 'busy'\n";

#[track_caller]
fn call(node: &Node, tenant: &str, words: &str) -> Value {
    node.call(&format!("--tenant {tenant} {words}"))
}

#[track_caller]
fn refusal(node: &Node, tenant: &str, words: &str) -> String {
    node.error(&format!("call --tenant {tenant} {words}"))
}

fn actors(node: &Node, tenant: &str) -> Vec<Value> {
    serde_json::from_value(node.begin(&format!("ps --json --tenant {tenant}")).json()).unwrap()
}

#[track_caller]
fn actor(node: &Node, tenant: &str, name: &str) -> Value {
    actors(node, tenant).into_iter().find(|actor| actor["name"] == name).unwrap()
}

#[track_caller]
fn address(node: &Node, tenant: &str, name: &str) -> String {
    actor(node, tenant, name)["address"].as_str().unwrap().into()
}

fn usage(node: &Node, tenant: &str) -> Value {
    node.begin(&format!("stats --json --tenant {tenant}")).json()
}

/// Ends the node by this signal, and starts it again.
fn restart(mut node: Node, signal: &str) -> Node {
    node.signal(signal);
    node.await_end();
    node.run("--workers 2")
}

/// Changes the node's own manifest, and deploys it.
#[track_caller]
fn change_terms(node: &Node, old: &str, new: &str) -> String {
    let manifest = std::fs::read_to_string(node.path("waspnest.toml")).unwrap();
    assert_has(&manifest, old);
    node.write("waspnest.toml", manifest.replace(old, new));
    node.ok("deploy")
}
