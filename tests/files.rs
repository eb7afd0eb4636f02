//! The folders that an actor may read.

use std::fs::create_dir_all;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::setup::*;

#[test]
fn a_read_stays_below_its_folder() {
    let node = prepare("a", "grants.read = ['data']\nlimits.message_size = '100 kB'");
    assert_has(node.error("run"), "waspnest.toml:9: `data` is not a folder");
    create_dir_all(node.path("data/inner")).unwrap();
    node.write("data/inner/large", "x".repeat(700_000) + "\nend");
    node.write("data-secret", "secret");
    symlink("inner/large", node.path("data/near")).unwrap();
    symlink("../data-secret", node.path("data/far")).unwrap();
    symlink(node.path("data-secret"), node.path("data/absolute")).unwrap();
    mknodat(CWD, node.path("data/pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let node = node.run("");
    for path in ["data/inner/large", "./data/near", "data//inner/../near"] {
        assert_eq!(node.call(&format!("a read {path}")), json!([700_004, "end"]));
    }
    for (path, cause) in [
        ("data-secret", "Denied: not granted"),
        ("other/file", "add `grants.read = [\"other\"]`"),
        ("data/../data-secret", "Denied: data/../data-secret leads out"),
        ("data/far", "Denied"),
        ("data/absolute", "Denied"),
        ("data/none", "NoSuchFile"),
        ("data", "not a regular file"),
        ("data/pipe", "not a regular file"),
        (r#""data/a\u0000b""#, "File: cannot read"),
    ] {
        assert_has(node.error(&format!("call a read {path}")), cause);
    }
}

#[test]
fn a_child_is_held_to_its_parents_folder() {
    let wide = format!("[module.wide]\nfile = '{}'\ngrants.read = ['data']", guest("probe"));
    let node = prepare(
        "",
        &format!(
            "{wide}\n[[actor]]\nname = 'a'\nmodule = 'probe'\ngrants = {{ spawn = ['wide'], read = ['data/inner'] }}"
        ),
    );
    create_dir_all(node.path("data/inner")).unwrap();
    ["data/outer", "data/inner/file"].iter().for_each(|file| node.write(file, "text"));
    let node = node.run("");
    node.call("a spawn_child wide child null false");
    assert_eq!(node.call("child read data/inner/file"), json!([4, "text"]));
    assert_has(node.error("call child read data/outer"), "under [module.probe]");
    assert_has(node.error("call child read data/inner/../outer"), "leads out");
}
