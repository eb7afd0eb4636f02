//! Packages.

use std::fs;

use super::*;

/// Packs an application whose probe can read `data`, and has a limit that is a variable of the node.
fn pack(greeting: &str) -> Node {
    let app = prepare(&[
        &module("probe", "probe"),
        "grants.read = ['data']\nlimits.mailbox = '${MAILBOX}'\n",
        &actor("p", "probe"),
    ]);
    fs::create_dir_all(app.path("data/inner")).unwrap();
    app.write("data/inner/greeting", greeting);
    app.write("secret", "not for the package");
    std::os::unix::fs::symlink("../secret", app.path("data/out")).unwrap();
    app.ok("pack --output app.wasp");
    app
}

fn without_cargo() -> Node {
    place().with("PATH", "/nowhere").with("MAILBOX", "9")
}

#[test]
fn a_package_runs_and_deploys_with_its_data_and_needs_neither_cargo_nor_its_sources() {
    let node = without_cargo();
    for (file, greeting) in [("first.wasp", "hello"), ("second.wasp", "welcome")] {
        fs::copy(pack(greeting).path("app.wasp"), node.path(file)).unwrap();
    }
    assert!(!String::from_utf8_lossy(&fs::read(node.path("first.wasp")).unwrap()).contains("not for the package"));
    let node = node.run("first.wasp");
    assert_says(node.call("p read data/inner/greeting"), "hello");
    assert_has(node.ok("deploy second.wasp"), "~ node: data");
    assert_says(node.call("p read data/inner/greeting"), "welcome");
    node.ok("rollback");
    assert_says(node.call("p read data/inner/greeting"), "hello");

    let counter = place();
    counter.ok("pack @/actors/counter --output counter.wasp");
    node.ok(&format!("deploy {}", counter.path("counter.wasp").display()));
    assert_eq!(node.call("counter add 2"), 2);
}

#[test]
fn a_package_is_the_same_each_time_and_a_bad_one_is_refused_with_the_cause() {
    let (app, other) = (pack("hello"), pack("hello"));
    let bytes = fs::read(app.path("app.wasp")).unwrap();
    assert!(bytes == fs::read(other.path("app.wasp")).unwrap());
    app.write("cut.wasp", &bytes[..bytes.len() / 2]);
    assert_has(app.error("run cut.wasp"), "cannot read the package cut.wasp: it is damaged or cut short");
    app.write("newer.wasp", [b"waspnest package 2", &bytes[18..]].concat());
    assert_has(app.error("run newer.wasp"), "a newer waspnest has made it");
    assert_has(app.error("run app.wasp"), "the variable MAILBOX is not set");
    assert_has(app.error("pack --output waspnest.toml"), "what is there is not a package");
    app.write("waspnest.toml", module("probe", "probe") + "grants.read = ['.']");
    assert_has(app.error("pack --output app.wasp"), "cannot pack the folder `.`");
    app.write("waspnest.toml", module("probe", "probe") + &actor("p", "prob") + "args = ['${N}']");
    assert_has(app.error("pack --output app.wasp"), "unknown module `prob`");
    app.write("waspnest.toml", module("probe", "probe") + "limits = { mailbx = 1, time = '${TIME}' }");
    assert_has(app.error("pack --output app.wasp"), "the nearest known key is `mailbox`");
}

#[test]
fn a_package_and_a_folder_of_releases_of_version_1_open() {
    let node = without_cargo().with("WASPNEST_RELEASES", "releases");
    output(
        std::process::Command::new("cp").arg("-R").arg(root().join("tests/fixtures/releases-1/.")).arg(node.path("")),
    );
    let node = node.run("app.wasp");
    assert_eq!(node.feed("call mirror --raw", b"seen").bytes(), b"seen");
    assert_eq!((node.stat("actors"), release(&node)), (1, 3));
    node.ok("rollback 2");
    assert_eq!(node.feed("call second --raw", b"seen").bytes(), b"seen");
}
