//! `${VAR}` and `${VAR:-default}` in a manifest's strings. A value is never read as TOML, or expanded again.

use std::env::VarError;

pub fn has_any(text: &str) -> bool {
    text.replace("$${", "").contains("${")
}

/// `$${` stands for `${`. As in a shell, the default also replaces an empty value.
pub fn expand(mut text: &str, get: impl Fn(&str) -> Result<String, VarError>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = rest;
            continue;
        }
        let (inside, after) = rest.split_once('}').ok_or("a `${` has no `}`")?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') || inside.contains("${") {
            return Err(format!("`${{{inside}}}` is neither `${{VAR}}` nor `${{VAR:-default}}`"));
        }
        let value = match (get(name), default) {
            (Ok(value), Some(default)) if value.is_empty() => default.into(),
            (Ok(value), _) => value,
            (Err(VarError::NotPresent), Some(default)) => default.into(),
            (Err(VarError::NotPresent), None) => {
                return Err(format!("the variable {name} is not set: set it, or write `${{{name}:-default}}`"));
            }
            (Err(VarError::NotUnicode(_)), _) => return Err(format!("the variable {name} is not UTF-8")),
        };
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}

#[test]
fn variables_expand_once_and_faults_are_named() {
    let values = [("A", "${B}\""), ("EMPTY", "")];
    let get =
        |name: &str| values.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()).ok_or(VarError::NotPresent);
    assert_eq!(expand("$1 ${A} ${B:-x:1} ${EMPTY:-y}${EMPTY} $${A}", get).unwrap(), "$1 ${B}\" x:1 y ${A}");
    for (text, cause) in [("${B}", "B is not set"), ("${A", "no `}`"), ("${A-b}", "neither"), ("${B:-${A}}", "neither")]
    {
        assert!(expand(text, get).unwrap_err().contains(cause), "{text}");
    }
}
