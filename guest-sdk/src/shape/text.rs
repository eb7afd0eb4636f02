//! Writes traced types as text: the signature, and then each named type in the order of its first mention.
//!
//! ```text
//! (Pay) -> Option<u64>    Pay = {gems: u64, coin: Coin}    Coin = Gold | Other(String)
//! ```
//!
//! `?` marks a part that could not be traced, and `_` a name that is only an alias.

use super::tracer::{Content, Kind, Node, Tracer};

/// The piece that comes before each named type.
pub const SEPARATOR: &str = "\0";

struct Writer<'a> {
    tracer: &'a Tracer,
    put: &'a mut dyn FnMut(&str),
    /// The named nodes that have been mentioned.
    named: Vec<usize>,
}

pub fn write(tracer: &Tracer, put: &mut dyn FnMut(&str)) {
    let mut writer = Writer { tracer, put, named: Vec::new() };
    let signature = &tracer.nodes[0];
    writer.list("(", signature, signature.len - 1, ", ", ") -> ");
    writer.content(signature.first + signature.len - 1);
    let mut written = 0;
    while let Some(&node) = writer.named.get(written) {
        (writer.put)(SEPARATOR);
        writer.name(node);
        (writer.put)(" = ");
        writer.definition(&tracer.nodes[node]);
        written += 1;
    }
}

impl Writer<'_> {
    fn content(&mut self, slot: usize) {
        match self.tracer.slots[slot].content {
            Content::Unseen => (self.put)("?"),
            Content::Absent => (self.put)("_"),
            Content::Leaf(name) => (self.put)(name),
            Content::Node(node) if self.tracer.nodes[node].name.is_empty() => self.definition(&self.tracer.nodes[node]),
            Content::Node(node) => self.name(node),
        }
    }

    /// Primes tell apart types that have the same name, such as two uses of a generic type.
    fn name(&mut self, node: usize) {
        if !self.named.contains(&node) {
            self.named.push(node);
        }
        let name = self.tracer.nodes[node].name;
        (self.put)(name);
        for &earlier in self.named.iter().take_while(|&&earlier| earlier != node) {
            if self.tracer.nodes[earlier].name == name {
                (self.put)("'");
            }
        }
    }

    fn definition(&mut self, node: &Node) {
        let (open, between, close) = match node.kind {
            Kind::Option => ("Option<", "", ">"),
            Kind::List => ("[", "", "]"),
            Kind::Map => ("Map<", ", ", ">"),
            Kind::Tuple => ("(", ", ", ")"),
            Kind::Struct => ("{", ", ", "}"),
            Kind::Enum => ("", " | ", ""),
        };
        self.list(open, node, node.len, between, close);
    }

    fn list(&mut self, open: &str, node: &Node, len: usize, between: &str, close: &str) {
        (self.put)(open);
        for index in 0..len {
            (self.put)(if index == 0 { "" } else { between });
            if let Some(label) = node.labels.get(index) {
                (self.put)(label);
                (self.put)(if node.kind == Kind::Struct { ": " } else { "" });
            }
            self.content(node.first + index);
        }
        (self.put)(close);
    }
}
