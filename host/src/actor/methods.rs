//! A module's description of its methods: a line of JSON for each. The guest writes the description, so a malformed
//! line is skipped.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub struct Method {
    pub name: String,
    /// Each argument's name, and its type as the guest's source spells it.
    pub args: Vec<(String, String)>,
    #[serde(default)]
    pub returns: String,
}

/// A message or request in the JSON format.
#[derive(Serialize, Deserialize)]
pub struct JsonMessage<'a> {
    pub method: String,
    /// The arguments, as a JSON list.
    #[serde(borrow)]
    pub args: &'a RawValue,
}

impl JsonMessage<'_> {
    pub fn encode(method: &str, args: &RawValue) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&JsonMessage { method: method.into(), args })
    }
}

pub fn read(description: &str) -> Vec<Method> {
    description.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

impl Method {
    pub fn hash(&self) -> u64 {
        let types: Vec<_> = self.args.iter().map(|(_, kind)| kind.as_str()).collect();
        hash(&format!("{}({})->{}", self.name, types.join(","), self.returns))
    }
}

/// A method's id in the binary format: 64-bit FNV-1a of `name(type,type)->type`.
pub fn hash(signature: &str) -> u64 {
    signature.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Shows the method's name and arguments.
impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let args: Vec<_> = self.args.iter().map(|(name, kind)| format!("{name}: {kind}")).collect();
        write!(f, "{}({})", self.name, args.join(", "))
    }
}
