//! What a tenant's manifest can and cannot ask for.

use super::*;

#[test]
fn what_is_over_the_ceiling_is_refused_by_name() {
    let node = start(
        "limits.memory = '8 MiB'\ngrants = { connect = ['127.0.0.1:9000-9009'], variables = ['APP_*'], spawn = ['*'] }",
    );
    let nest = format!("{{{}a = ", "a.".repeat(70));
    for (asked, cause) in [
        (
            "limits.memory = '9 MiB'",
            "[module.probe] asks for `limits.memory` of 9.0 MiB, and the tenant's ceiling is 8.0 MiB",
        ),
        ("[[actor]]\nmodule = 'probe'\nlimits.mailbox = 65537", "the actor probe asks for `limits.mailbox`"),
        ("grants.connect = ['127.0.0.1:9000-9010']", "`grants.connect = [\"127.0.0.1:9000-9010\"]`"),
        ("grants.listen = ['127.0.0.1:0']", "`grants.listen = [\"127.0.0.1:0\"]`"),
        ("[[actor]]\nmodule = 'probe'\ngrants.variables = ['*']", "`grants.variables = [\"*\"]`"),
        ("grants.read = ['/etc']", "`grants.read = [\"/etc\"]`"),
        ("grants.read = ['/no/such/folder']", "`grants.read = [\"/no/such/folder\"]`"),
        (&format!("grants.kill = {:?}", ["x"; 500]), "have at most 16.0 KiB together"),
        (&format!("# {}", "x".repeat(256 << 10)), "a tenant's manifest has at most 256.0 KiB"),
        (&format!("[[actor]]\nmodule = 'probe'\nargs = [{}1{}]", nest.repeat(70), "}".repeat(70)), "nested more than"),
        (&format!("[[actor]]\nargs = [{{ {} = {:?} }}]", "k".repeat(9999), [0; 200]).replace('0', "{}"), "full names"),
        ("[tenant.c]", "a tenant cannot have tenants"),
        ("[supervisor.s]\ncritical = true\n[[actor]]\nmodule = 'probe'\nsupervisor = 's'", "cannot be `critical`"),
    ] {
        assert_has(begin_deploy(&node, "a", &probes_of("", asked)).error(), cause);
    }
    assert_eq!((node.ok("releases --json --tenant a"), actors(&node, "a").len()), ("[]".into(), 0));
    deploy(&node, "a", &probes_of("p", "grants.connect = ['127.0.0.1:9001']\ngrants.variables = ['APP_A*']"));
    assert_has(refusal(&node, "a", "p keep 9000000"), "`memory` (8.0 MiB)");
}

#[test]
fn a_lower_ceiling_takes_grants_away_and_a_higher_one_gives_them_back() {
    let node = prepare_with("grants.variables = ['APP_A']").with("APP_A", "seen").run("");
    deploy(&node, "a", &probes_of("p", "grants.variables = ['APP_A']"));
    call(&node, "a", "p spawn_child probe child null false");
    call(&node, "a", "child note kept");
    assert_has(change_terms(&node, "['APP_A']", "['OTHER']"), "~ tenant a: grants.variables");
    let sees = |name| node.begin(&format!("call --tenant a {name} variable APP_A")).output().0 == Some(0);
    wait_until("the grant to go", || !sees("p") && !sees("child"));
    change_terms(&node, "['OTHER']", "['APP_*']");
    wait_until("the grant to come back", || sees("p") && sees("child"));
    assert_eq!(call(&node, "a", "child notes"), json!(["kept"]));
}

#[test]
fn an_empty_list_allows_nothing_and_a_lower_ceiling_leaves_what_it_covers() {
    let node = start("grants.spawn = []");
    assert_has(begin_deploy(&node, "a", &probes_of("p", "")).error(), "`grants.spawn = [\"*\"]`");
    change_terms(&node, "grants.spawn = []", "grants.spawn = ['*', 'probe']");
    deploy(&node, "a", &probes_of("p", "[module.other]\nfile = 'probe.wasm'"));
    change_terms(&node, "['*', 'probe']", "['probe']");
    wait_until("the grant to go", || call(&node, "a", "p spawn_many other 1")[0] == 0);
    assert_eq!(call(&node, "a", "p spawn_many probe 1"), json!([1, "ok"]));
}

#[test]
fn a_tenants_manifest_builds_nothing_and_reads_no_variable_and_no_file_outside_its_package() {
    let node = prepare_with("grants.read = ['.']").with("SECRET", "hidden").run("");
    std::fs::create_dir_all(node.path("a/data")).and_then(|()| std::fs::create_dir(node.path("private"))).unwrap();
    node.write("private/key.wat", "hidden");
    node.write("a/data/own.txt", "own");
    for (link, to) in [("a/link.wat", "private/key.wat"), ("a/linked", "private"), ("a/data/key", "private/key.wat")] {
        std::os::unix::fs::symlink(node.path(to), node.path(link)).unwrap();
    }
    node.write("a/Cargo.toml", "[package]\nname = 'a'\nversion = '0.1.0'\n[lib]\npath = 'build.rs'\n[workspace]");
    node.write("a/build.rs", "fn main() { std::fs::write(\"built\", \"\").unwrap() }");
    let absolute = format!("[module.m]\nfile = '{}'", node.path("private/key.wat").display());
    for (asked, cause) in [
        ("[module.m]\ncrate = '.'", "`crate` is never built"),
        ("[module.m]\nfile = '../private/key.wat'", "must be in the folder of its manifest"),
        ("[module.m]\nfile = 'link.wat'", "must be in the folder of its manifest"),
        (&absolute, "must be in the folder of its manifest"),
        ("[module.m]\nfile = '${SECRET}'", "can read no variable"),
        ("[[actor]]\nmodule = 'probe'\nargs = ['${SECRET}']", "can read no variable"),
        ("grants.read = ['../private']", "not a folder in the tenant's package"),
        ("grants.read = ['linked']", "not a folder in the tenant's package"),
    ] {
        let error = begin_deploy(&node, "a", &probes_of("", asked)).error();
        assert!(error.contains(cause) && error.contains("waspnest.toml:") && !error.contains("hidden"), "{error}");
    }
    std::fs::create_dir(node.path("packed")).unwrap();
    node.ok("pack @/actors/counter --output packed/waspnest.toml");
    assert_has(node.error("deploy --tenant a packed"), "is a package, and no manifest");
    node.write("upload.wasp", "[module.m]\nfile = 'private/key.wat'");
    assert_has(node.error("deploy --tenant a upload.wasp"), "upload.wasp is no package");
    assert!(!node.path("a/built").exists() && !node.path("a/target").exists());
    deploy(&node, "a", &probes_of("${SECRET:-p}", "grants.read = ['data']"));
    assert_eq!(call(&node, "a", "p read data/own.txt"), json!([3, "own"]));
    assert_has(refusal(&node, "a", "p read data/key"), "No such file");
    assert_has(begin_deploy(&node, "b", &probes_of("", "grants.read = ['.']")).error(), "cannot pack");
}

/// The node checks a package itself, whatever made it.
#[test]
fn a_package_reads_no_variable_and_no_folder_beside_it() {
    use sha2::Digest;
    let node = prepare_with("grants.read = ['.']").with("SECRET", "hidden").run("");
    std::fs::create_dir(node.path("private")).unwrap();
    for (manifest, cause) in [("grants.read = ['private']", "not a folder in"), ("stack = '${SECRET}'", "no variable")]
    {
        let manifest = format!("[module.m]\n{manifest}");
        let fields = [
            &b"\xa3\x68manifest\x78"[..],
            &[manifest.len() as u8],
            manifest.as_bytes(),
            b"\x67modules\xa1\x61m\x40\x64data\xf6",
        ];
        let mut package = [b"waspnest package 1\n".to_vec(), fields.concat()].concat();
        package.extend(sha2::Sha256::digest(&package));
        node.write("made.wasp", &package);
        assert_has(node.error("deploy --tenant a made.wasp"), cause);
        let options = json!({"is_dry_run": false, "timeout": {"secs": 5, "nanos": 0}});
        let origin = json!({"folder": {"Unix": node.path("").to_str().unwrap().as_bytes()}});
        let deploy = json!({"deploy": {"label": "made", "origin": origin, "options": options}});
        let request = json!({"for_tenant": {"tenant": "a", "request": deploy}}).to_string() + "\n";
        assert_has(
            String::from_utf8_lossy(&crate::hostile::exchange(&node, &[request.as_bytes(), &package].concat())),
            cause,
        );
    }
}

#[test]
fn an_empty_table_runs_a_package_or_modules_and_lets_them_spawn_and_kill() {
    let node = probes_with("", "[tenant.a]\n[tenant.b]");
    node.ok("pack @/actors/counter --output counter.wasp");
    assert_has(node.ok("deploy --tenant a counter.wasp"), "release 1 is running");
    assert_eq!(call(&node, "a", "counter add 2"), 2);
    node.ok(&format!("deploy --tenant b {} {}", guest("counter"), guest("probe")));
    assert_eq!((call(&node, "b", "counter add 3"), call(&node, "b", "probe notes")), (json!(3), json!([])));
    assert_has(node.ok(&format!("deploy --tenant a {}", guest("probe"))), "- module counter");
    assert_eq!(call(&node, "a", ":a:probe notes"), json!([]));
    assert_has(refusal(&node, "b", ":a:probe notes"), "no such actor");
    assert_has(node.error("call :c:probe notes"), "no tenant c");
    let manifest = probes_of("p other", "grants.kill = ['*']").replace(PATIENT, "");
    deploy(&node, "b", &manifest);
    call(&node, "b", "p spawn_child probe child null false");
    assert_eq!(call(&node, "b", "p kill_other other"), "ok");
    assert_has(refusal(&node, "b", "p variable PATH"), "not granted");
}

#[test]
fn a_fault_in_a_tenants_table_is_named() {
    for (table, cause) in [
        ("[tenant.'a:b']", "a tenant's name has 1 to 64"),
        ("[tenant.a]\nshare = 0", "`share` must be from 1"),
        ("[tenant.a]\nmemory = '1 GiB'", "goes under `limits` or `budgets`"),
        ("[tenant.a]\nservices = ['q']", "unknown actor `q`"),
        ("[tenant.a]\ntoken = 'two words'", "without spaces"),
        ("[tenant.a]\ntoken = 'x'\n[tenant.b]\ntoken = 'x'", "the same token"),
        ("[tenant.a]\ntoken = '${WASPNEST_HTTP_TOKEN}'", "the operator's token"),
    ] {
        assert_has(prepare("p", table).with("WASPNEST_HTTP_TOKEN", "own").error("run"), cause);
    }
}
