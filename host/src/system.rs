//! The limits that the operating system sets on this process's memory.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// Fields of `/proc/self/statm`.
const MAPPED: usize = 0;
const RESIDENT: usize = 1;
const DATA: usize = 5;

/// The lower of `ulimit -v` and `ulimit -d`, if either is set.
pub fn address_space_limit() -> Option<usize> {
    [Resource::As, Resource::Data].into_iter().filter_map(|limit| getrlimit(limit).current?.try_into().ok()).min()
}

/// How much more this process can map before it meets `ulimit -v` or `ulimit -d`, if either is set.
pub fn free_address_space() -> Option<usize> {
    let free = |resource, field| Some(usize::try_from(getrlimit(resource).current?).ok()?.saturating_sub(usage(field)));
    free(Resource::As, MAPPED).into_iter().chain(free(Resource::Data, DATA)).min()
}

/// How much of the control group's memory this process has left, if the group has a limit.
pub fn free_in_container() -> Option<usize> {
    cgroup_limit(Path::new("/")).map(|limit| limit.saturating_sub(usage(RESIDENT)))
}

/// The most that actors may use without getting the process killed or aborted, if the system sets a limit. The rest is
/// for the node itself, and for the compiler.
pub fn memory_for_actors() -> Option<usize> {
    let in_container = cgroup_limit(Path::new("/")).map(|limit| limit / 4 * 3);
    // A memory can take four times its size in address space, though most take far less.
    in_container.into_iter().chain(address_space_limit().map(|limit| limit / 4)).min()
}

/// How many mappings the kernel allows a process.
pub fn max_mappings() -> usize {
    const DEFAULT: usize = 65_530;
    fs::read_to_string("/proc/sys/vm/max_map_count").ok().and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT)
}

/// One field of `/proc/self/statm`, in bytes.
fn usage(field: usize) -> usize {
    let pages = fs::read_to_string("/proc/self/statm").ok().and_then(|all| all.split(' ').nth(field)?.parse().ok());
    pages.unwrap_or(0) * rustix::param::page_size()
}

/// The lowest limit on memory of this process's control group and of those above it, in version 1 or 2.
fn cgroup_limit(root: &Path) -> Option<usize> {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let limit_of = |line: &str| {
        // A line is `ID:CONTROLLERS:PATH`. Version 2 lists no controllers.
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // A container may see only its own group, at the top of the mount. No limit is written as `max`.
        let read = |group: &Path| fs::read_to_string(root.join(mount).join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[test]
fn the_lowest_limit_of_any_enclosing_control_group_counts() {
    let limit = |groups: &str, files: &[(&str, &str)]| {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [("../../../proc/self/cgroup", groups)].iter().chain(files) {
            let path = root.path().join("sys/fs/cgroup").join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, text)).unwrap();
        }
        cgroup_limit(root.path())
    };
    assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
    assert_eq!(limit("0::/\n", &[("memory.max", "512\n")]), Some(512));
    assert_eq!(limit("0::/a/b\n", &[("a/memory.max", "300\n"), ("a/b/memory.max", "max\n")]), Some(300));
    assert_eq!(
        limit("4:cpu:/x\n3:memory:/docker/abc\n0::/\n", &[("memory/memory.limit_in_bytes", "700\n")]),
        Some(700)
    );
}
