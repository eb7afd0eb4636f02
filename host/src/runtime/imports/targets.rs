//! Turns a target as a guest has written it into one that the node can look up. Every import that takes one comes here.

use std::borrow::Cow;

use crate::actor::address::Target;
use crate::application::Tenant;
use crate::runtime::context::Context;

/// A name that has to be qualified is written to `buffer`.
#[inline(always)]
pub(super) fn resolve<'a>(context: &Context, target: Target<'a>, buffer: &'a mut String) -> Target<'a> {
    match target {
        Target::Name(name) if !context.owner.role.tenant().is_operator() || name.starts_with(':') => {
            Target::Name(qualify(context.owner.role.tenant(), name, buffer))
        }
        plain => plain,
    }
}

/// A service is the operator's, and so is its name.
#[inline(never)]
fn qualify<'a>(tenant: &Tenant, name: &'a str, buffer: &'a mut String) -> &'a str {
    match tenant.qualify(name) {
        Cow::Owned(qualified) if !tenant.has_service(name) => {
            *buffer = qualified;
            buffer
        }
        _ => name,
    }
}
