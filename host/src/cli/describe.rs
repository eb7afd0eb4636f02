//! `waspnest describe`

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Control, print};
use crate::actor::methods::{self, Method};
use crate::control::Request;
use crate::log::{plain, plain_json};

/// List an actor's methods and their types
#[derive(clap::Args)]
#[command(after_help = "Example:\n  waspnest describe counter")]
pub struct Describe {
    /// A name, or an address as `ps` shows it
    target: String,
    /// Print a JSON list, with the hash that names each method in the binary format
    #[arg(long)]
    json: bool,
}

impl Describe {
    pub fn execute(self, control: &Control) -> Result<()> {
        let description = control.ask(&Request::Describe { target: self.target.clone() }, &[])?.whole()?;
        let methods = methods::read(str::from_utf8(&description)?);
        if self.json {
            return print(plain_json(&serde_json::to_string(&methods.iter().map(as_json).collect::<Vec<_>>())?));
        }
        ensure!(
            !methods.is_empty(),
            "the module of {} lists no methods: it has none, or does not use the SDK",
            self.target
        );
        methods.iter().try_for_each(|method| match method.returns.as_str() {
            "()" | "" => print(plain(&method.to_string())),
            returns => print(plain(&format!("{method} -> {returns}"))),
        })
    }
}

fn as_json(method: &Method) -> serde_json::Value {
    let args: Vec<_> = method.args.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect();
    json!({"name": method.name, "args": args, "returns": method.returns, "hash": format!("{:016x}", method.hash())})
}
