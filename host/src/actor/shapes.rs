//! Compares what two versions of a module serve, so that a deploy can warn of the calls that will be refused.
//!
//! Guests write both descriptions. A malformed line is skipped, the work is in proportion to the text, and a sentence
//! has a bounded length and no control characters.

use std::collections::{HashMap, HashSet};

use super::methods::{self, Method};

/// The most characters of a guest's text that a sentence quotes in one place.
const MAX_QUOTE: usize = 200;

/// The most types that a sentence names.
const MAX_TYPES: usize = 5;

/// What a module says about itself.
#[derive(Clone, Copy)]
pub struct Interface<'a> {
    /// The section `waspnest.methods`.
    pub methods: &'a str,
    /// The result of the export `describe-shapes`, which is empty for a module without it.
    pub shapes: &'a str,
}

/// One line of `describe-shapes`. `wit/actor.wit` has the syntax.
struct Shape<'a> {
    is_by_name: bool,
    signature: &'a str,
    /// The name and the definition of each type.
    types: Vec<(&'a str, &'a str)>,
}

/// Returns a sentence for each method of `old` that `new` lacks, spells with other types, has with its arguments in
/// another order, or has with types of another shape.
/// Shapes are compared only where both sides describe them.
pub fn changes(old: Interface<'_>, new: Interface<'_>) -> Vec<String> {
    let (old_shapes, new_shapes) = (read(old.shapes), read(new.shapes));
    let new_methods = methods::read(new.methods);
    let by_hash: HashMap<_, _> = new_methods.iter().map(|method| (method.hash(), method)).collect();
    let signatures: HashMap<_, _> = new_methods.iter().map(|method| (&method.name, signature(method))).collect();
    let mut seen = HashSet::new();
    let change = |method: &Method| {
        let (hash, name) = (method.hash(), quote(&method.name));
        if !seen.insert(hash) {
            return None;
        }
        if let Some(now) = by_hash.get(&hash) {
            let places: HashMap<_, _> = now.args.iter().enumerate().map(|(place, (name, _))| (name, place)).collect();
            if method
                .args
                .iter()
                .enumerate()
                .any(|(place, (name, _))| places.get(name).is_some_and(|&now| now != place))
            {
                return Some(format!(
                    "the method `{name}` has its arguments in another order, and older callers are not refused"
                ));
            }
            return change_of_shape(&name, old_shapes.get(&hash)?, new_shapes.get(&hash)?);
        }
        Some(match signatures.get(&method.name) {
            Some(now) => format!("the method `{name}` changes from `{}` to `{now}`", signature(method)),
            None => format!("the method `{name}` is gone"),
        })
    };
    methods::read(old.methods).iter().filter_map(change).collect()
}

fn read(description: &str) -> HashMap<u64, Shape<'_>> {
    fn read_line(line: &str) -> Option<(u64, Shape<'_>)> {
        let mut parts = line.split('\t');
        let hash = u64::from_str_radix(parts.next()?, 16).ok()?;
        let is_by_name = parts.next()? == "by-name";
        let signature = parts.next()?;
        let types = parts.map(|part| part.split_once(" = ")).collect::<Option<_>>()?;
        Some((hash, Shape { is_by_name, signature, types }))
    }
    description.lines().filter_map(read_line).collect()
}

fn change_of_shape(method: &str, old: &Shape<'_>, new: &Shape<'_>) -> Option<String> {
    if old.signature == new.signature && old.types == new.types {
        return None;
    }
    let now: HashMap<_, _> = new.types.iter().copied().collect();
    let changed = old.types.iter().filter(|(name, shape)| now.get(name).is_some_and(|now| now != shape));
    let names: Vec<_> = changed.take(MAX_TYPES).map(|(name, _)| format!("`{}`", quote(name))).collect();
    let what = match &names[..] {
        // An alias, or a type that serde treats as its content, has no definition of its own.
        [] => format!("the types change from `{}` to `{}`", quote(old.signature), quote(new.signature)),
        [only] => format!("the type {only} has another shape"),
        [others @ .., last] => format!("the types {} and {last} have other shapes", others.join(", ")),
    };
    let effect = if old.is_by_name && new.is_by_name {
        "fields are read by name, so a call between the versions fails only if its values do not fit"
    } else {
        "calls between the versions can be refused"
    };
    Some(format!("in the method `{method}`, {what}: {effect}"))
}

fn signature(method: &Method) -> String {
    let types: Vec<_> = method.args.iter().map(|(_, kind)| kind.as_str()).collect();
    quote(&format!("({}) -> {}", types.join(", "), method.returns))
}

fn quote(text: &str) -> String {
    text.chars().take(MAX_QUOTE).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn method(name: &str, arg: &str) -> String {
        format!("{}\n", json!({"name": name, "args": [["a", arg]], "returns": "u64"}))
    }

    /// Compares two versions of `pay(Pay) -> u64`, given the rest of their lines.
    fn compare(old: &str, new: &str) -> Vec<String> {
        let methods = &method("pay", "Pay");
        let [old, new] = [old, new].map(|rest| format!("{:016x}\t{rest}\n", methods::hash("pay(Pay)->u64")));
        changes(Interface { methods, shapes: &old }, Interface { methods, shapes: &new })
    }

    const PAY: &str = "compact\t(Pay) -> u64\tPay = {gems: u64, coin: Coin}\tCoin = (u64)";

    #[test]
    fn arguments_of_one_type_that_change_places_are_reported_and_renamed_ones_are_not() {
        let describe =
            |first, second| format!(r#"{{"name":"pay","args":[["{first}","u64"],["{second}","u64"]],"returns":"()"}}"#);
        let [old, swapped, renamed] = [describe("from", "to"), describe("to", "from"), describe("from", "payee")];
        let to = |methods| changes(Interface { methods: &old, shapes: "" }, Interface { methods, shapes: "" });
        assert!(to(&swapped)[0].contains("another order") && to(&renamed).is_empty());
    }

    #[test]
    fn a_method_that_is_gone_or_respelled_is_named_and_a_new_one_is_not() {
        let old = [method("kept", "u8"), method("gone", "u8"), method("wider", "u8")].concat();
        let new = [method("wider", "u16"), method("added", "u8"), method("kept", "u8")].concat();
        assert_eq!(
            changes(Interface { methods: &old, shapes: "" }, Interface { methods: &new, shapes: "" }),
            ["the method `gone` is gone", "the method `wider` changes from `(u8) -> u64` to `(u16) -> u64`"]
        );
    }

    #[test]
    fn only_the_types_that_differ_are_named() {
        assert!(compare(PAY, PAY).is_empty());
        assert!(compare(PAY, &PAY.replace("compact", "by-name")).is_empty());
        assert_eq!(
            compare(PAY, &PAY.replace("= (u64)", "= (i64)")),
            ["in the method `pay`, the type `Coin` has another shape: calls between the versions can be refused"]
        );
        assert!(compare(PAY, &PAY.replace("u64", "u8"))[0].contains("the types `Pay` and `Coin` have other shapes"));
        let aliases = compare("compact\t(u8) -> u64", "compact\t(i8) -> u64");
        assert!(aliases[0].contains("from `(u8) -> u64` to `(i8) -> u64`"));
    }

    #[test]
    fn a_change_is_milder_only_if_both_versions_send_by_name() {
        let by_name = PAY.replace("compact", "by-name");
        let next = by_name.replace("gems", "gold");
        assert!(compare(&by_name, &next)[0].contains("read by name"));
        assert!(compare(PAY, &next)[0].contains("refused"));
    }

    #[test]
    fn a_shape_that_one_side_does_not_describe_is_no_change() {
        for malformed in ["", "compact", "compact\t(u8) -> u64\tPay"] {
            assert!(compare(malformed, PAY).is_empty() && compare(PAY, malformed).is_empty(), "{malformed}");
        }
    }

    #[test]
    fn a_guest_cannot_put_long_text_or_control_characters_in_a_sentence() {
        let types = |shape| (0..50).map(|n| format!("\t{n}\x1b{} = {shape}", "T".repeat(5000))).collect::<String>();
        let mut sentences = compare(&format!("compact\t(){}", types("u8")), &format!("compact\t(){}", types("i8")));
        let methods = &method(&"\n".repeat(5000), "u8").repeat(2);
        sentences.extend(changes(Interface { methods, shapes: "\t\n" }, Interface { methods: "{", shapes: "" }));
        assert_eq!(sentences.len(), 2);
        assert!(sentences.iter().all(|sentence| sentence.len() < 1500 && !sentence.contains(char::is_control)));
    }
}
