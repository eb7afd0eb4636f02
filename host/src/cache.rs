//! The user's cache folder, which holds toolchains and compiled modules.

use std::env;
use std::path::PathBuf;

pub fn folder() -> Option<PathBuf> {
    let given = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(given.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("waspnest"))
}
