//! `[tenant.NAME]` in the operator's manifest. A checkpoint stores this as JSON, so no name can change.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::actor::grants::Granted;
use crate::actor::limits::{Count, Overrides, Size, Time};
use crate::clock::SECOND;

/// The variable that has the operator's own HTTP token.
pub const OPERATOR_TOKEN: &str = "WASPNEST_HTTP_TOKEN";

/// The terms on which a tenant runs.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantEntry {
    pub share: Count,
    #[serde(skip_serializing)]
    pub token: Option<String>,
    pub token_sha256: Option<String>,
    /// The names of the operator's actors that the tenant's can send to.
    pub services: Vec<String>,
    /// The most that the tenant's manifest can ask for.
    pub limits: Overrides,
    pub grants: Granted,
    pub budgets: BudgetsEntry,
}

/// What all of a tenant's actors on one node can use together. `docs/tenants.md` says what each covers.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct BudgetsEntry {
    /// The defaults of these three depend on the node's own limits.
    pub memory: Option<Size>,
    pub actors: Option<Count>,
    pub sockets: Option<Count>,
    pub mail: Size,
    pub service_mail: Count,
    pub names: Count,
    pub global_names: Count,
    pub threads: Count,
    pub log_rate: Count,
    pub modules: Count,
    pub package_size: Size,
    pub compile_memory: Size,
    pub compile_time: Time,
    pub store_size: Size,
    pub store_rows: Count,
    pub store_rate: Count,
}

impl Default for TenantEntry {
    fn default() -> Self {
        let (token, token_sha256, services, limits, grants, budgets) = Default::default();
        Self { share: Count(1), token, token_sha256, services, limits, grants, budgets }
    }
}

impl Default for BudgetsEntry {
    fn default() -> Self {
        Self {
            memory: None,
            actors: None,
            sockets: None,
            mail: Size(256 << 20),
            service_mail: Count(256),
            names: Count(100_000),
            global_names: Count(1000),
            threads: Count(16),
            log_rate: Count(1000),
            modules: Count(32),
            package_size: Size(64 << 20),
            compile_memory: Size(512 << 20),
            compile_time: Time(60 * SECOND),
            store_size: Size(1 << 30),
            store_rows: Count(1_000_000),
            store_rate: Count(10_000),
        }
    }
}

impl TenantEntry {
    /// These grants reach only the tenant's own actors, so a table that is silent about one allows all of it.
    pub(super) fn allow_unless_listed(&mut self, is_listed: impl Fn(&str) -> bool) {
        let Granted { spawn, spawn_remote, kill, .. } = &mut self.grants;
        for (key, patterns) in [("spawn", spawn), ("spawn_remote", spawn_remote), ("kill", kill)] {
            patterns.extend((!is_listed(key)).then(|| "*".into()));
        }
    }

    /// The same terms with only the hash of the token, which is all that a node keeps.
    pub fn without_token(&self) -> Self {
        let given = self.token_sha256.as_deref().map(str::to_ascii_lowercase);
        Self { token: None, token_sha256: self.token.as_deref().map(hash_token).or(given), ..self.clone() }
    }
}

/// The SHA-256 of an HTTP token, in hexadecimal.
pub fn hash_token(token: &str) -> String {
    hex::encode(Sha256::digest(token.trim()))
}

/// Whether a client could send this in a header.
pub fn is_token(text: &str) -> bool {
    !text.trim().is_empty() && text.trim().bytes().all(|byte| byte.is_ascii_graphic())
}

#[test]
fn the_docs_give_every_budget() {
    let docs = include_str!("../../../docs/tenants.md");
    let budgets = serde_json::to_value(BudgetsEntry::default()).unwrap();
    for key in budgets.as_object().unwrap().keys() {
        assert!(docs.contains(&format!("| `{key}` |")), "{key}");
    }
}
