//! The keys that take `true` or `false`. `durable` and `expose` take something more.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::actor::failure::Outcome;
use crate::actor::methods;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Durability {
    #[default]
    No,
    Yes,
    /// The module is an ordinary one in a cluster that has no shared store.
    WherePossible,
}

/// The methods that `--http` lets requests reach.
#[derive(Clone, Default, PartialEq)]
pub enum Exposure {
    #[default]
    None,
    All,
    Methods(Vec<String>),
}

impl Exposure {
    /// Fails if a module that describes its methods lacks one of the list.
    pub fn check(&self, description: &str) -> Outcome {
        let known = methods::read(description);
        match self {
            Self::Methods(names) if !known.is_empty() => {
                names.iter().try_for_each(|name| methods::find(&known, name).map(drop))
            }
            _ => Ok(()),
        }
    }

    pub fn allows(&self, method: &str) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Methods(methods) => methods.iter().any(|known| known == method),
        }
    }
}

/// Text counts too, so that `${VAR}` can stand for either.
fn switch(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().parse().ok())
}

impl<'de> Deserialize<'de> for Durability {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        match switch(&value) {
            Some(is_on) => Ok(if is_on { Self::Yes } else { Self::No }),
            None if value == "where-possible" => Ok(Self::WherePossible),
            None => Err(de::Error::custom(format!("expected true, false or \"where-possible\", found `{value}`"))),
        }
    }
}

pub(super) fn read_switch<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    let value = Value::deserialize(from)?;
    switch(&value).ok_or_else(|| de::Error::custom(format!("expected true or false, found `{value}`")))
}

impl Serialize for Exposure {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Methods(methods) => methods.serialize(to),
            other => to.serialize_bool(*other == Self::All),
        }
    }
}

impl<'de> Deserialize<'de> for Exposure {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        match switch(&value) {
            Some(is_on) => Ok(if is_on { Self::All } else { Self::None }),
            None => Vec::deserialize(&value)
                .map(Self::Methods)
                .map_err(|_| de::Error::custom(format!("expected true, false or a list of methods, found `{value}`"))),
        }
    }
}
