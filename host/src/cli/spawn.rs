//! `waspnest spawn`

use std::path::Path;

use anyhow::Result;

use super::message::json_list;
use super::{Control, print};
use crate::control::Request;
use crate::manifest::{is_module_file, module_name};

/// Start an actor, and print its address once it has started
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  waspnest spawn counter 100 --name score
  waspnest spawn actors/mirror/mirror.wat")]
pub struct Spawn {
    /// A module of the manifest, or a .wasm or .wat file, which gets no grants
    module: String,
    /// Each is JSON; a bare word is a string
    #[arg(value_name = "ARG", allow_negative_numbers = true)]
    args: Vec<String>,
    /// A name for the actor
    #[arg(long)]
    name: Option<String>,
}

impl Spawn {
    pub fn execute(self, control: &Control) -> Result<()> {
        let file =
            Some(Path::new(&self.module)).filter(|path| is_module_file(path)).map(std::path::absolute).transpose()?;
        let module = file.as_deref().map_or(self.module, module_name);
        let request = Request::Spawn { module, file, name: self.name };
        let address = control.ask(&request, json_list(&self.args)?.get().as_bytes())?.whole()?;
        print(String::from_utf8(address)?)
    }
}
