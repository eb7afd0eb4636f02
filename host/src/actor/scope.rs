//! How a tenant's names are kept apart from all others.
//!
//! The node has one table of names, one of topics and one store. There, what the tenant `acme` calls `lobby` is
//! `:acme:lobby`, its qualified name. No guest can register a name that starts with a colon, and each name that a guest
//! gives is qualified before it is looked up. Stores and checkpoints have this form, so it can never change.

use std::borrow::Cow;

pub const MAX_TENANT_BYTES: usize = 64;

/// The most that qualifying adds to a name.
pub const MAX_PREFIX_BYTES: usize = MAX_TENANT_BYTES + 2;

/// What stands for the operator where a tenant's name is wanted.
pub const OPERATOR: &str = "";

pub fn check_tenant(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_plain && (1..=MAX_TENANT_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(format!("a tenant's name has 1 to {MAX_TENANT_BYTES} ASCII letters, digits, `-` and `_`, unlike `{name:.255}`"))
}

/// The operator's names stay as they are, unless they would pass for a tenant's.
pub fn qualify<'a>(tenant: &str, name: &'a str) -> Cow<'a, str> {
    if tenant == OPERATOR && !name.starts_with(':') { name.into() } else { [":", tenant, ":", name].concat().into() }
}

/// Returns the tenant, and the name as that tenant knows it.
#[inline]
pub fn split(qualified: &str) -> (&str, &str) {
    qualified.strip_prefix(':').and_then(|rest| rest.split_once(':')).unwrap_or((OPERATOR, qualified))
}

pub fn tenant(qualified: &str) -> &str {
    split(qualified).0
}

#[inline]
pub fn local(qualified: &str) -> &str {
    split(qualified).1
}

#[test]
fn no_name_of_one_tenant_is_a_name_of_another() {
    for owner in [OPERATOR, "a", "b"] {
        for name in ["", "x", "@x", ":a:x", "::x", ":", "a:x", "m/:b:k"] {
            assert_eq!(split(&qualify(owner, name)), (owner, name));
        }
    }
    assert_eq!([qualify(OPERATOR, "x"), qualify("a", "m/k")], ["x", ":a:m/k"]);
    assert!(["", "a:b", "a/b", "a b", "..", "é"].iter().all(|name| check_tenant(name).is_err()));
}
