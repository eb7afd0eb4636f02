//! The shapes of a method's types: the names and the order of their fields and variants, down to the primitives.
//!
//! Postcard writes none of that, so a request carries a fingerprint of it in its format, and the callee compares that with
//! its own. The fingerprint is a hash of the text that `text.rs` writes. Compiled guests depend on both.

#[cfg(test)]
mod tests;
mod text;
mod tracer;

use std::fmt::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use self::text::SEPARATOR;
use self::tracer::Tracer;
pub use self::tracer::{Part, part};
use crate::abi::format;

/// The shape of one method. Only a method with a type other than the plain ones of `std` has one.
pub struct Shape {
    /// The format of a compact request, or zero until the types have been traced.
    format: AtomicU32,
    /// The arguments, and then the reply.
    parts: &'static [Part],
    /// The types that are not plain, as the protocol spells them.
    names: &'static str,
}

impl Shape {
    /// Traces nothing yet.
    pub const fn new(parts: &'static [Part], names: &'static str) -> Self {
        Self { format: AtomicU32::new(0), parts, names }
    }

    /// The format of a compact request: one with a fingerprint, or dual if some part of the types cannot be traced.
    #[inline(always)]
    pub(crate) fn format(&self) -> u32 {
        match self.format.load(Relaxed) {
            0 => self.find_format(),
            format => format,
        }
    }

    #[cold]
    #[inline(never)]
    fn find_format(&self) -> u32 {
        let tracer = Tracer::run(self.parts);
        let format = if tracer.is_complete() { format::DUAL | fingerprint(&tracer) } else { format::DUAL };
        self.format.store(format, Relaxed);
        format
    }

    pub(crate) fn names(&self) -> &'static str {
        self.names
    }

    /// Why a request with another fingerprint is refused.
    #[cold]
    pub(crate) fn mismatch(&self) -> String {
        let mut cause = ["the caller has another shape of ", self.names, "; this actor has "].concat();
        append(&Tracer::run(self.parts), "; ", &mut cause);
        cause
    }

    /// Appends the method's line of the export `describe-shapes`.
    pub fn describe(&self, method: u64, is_self_describing: bool, lines: &mut String) {
        let tracer = Tracer::run(self.parts);
        let encoding = if is_self_describing || !tracer.is_complete() { "by-name" } else { "compact" };
        _ = write!(lines, "{method:016x}\t{encoding}\t");
        append(&tracer, "\t", lines);
        lines.push('\n');
    }
}

/// 24 bits, never all zero, of the 64-bit FNV-1a of the text.
fn fingerprint(tracer: &Tracer) -> u32 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    text::write(tracer, &mut |piece| {
        hash = piece.bytes().fold(hash, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    });
    (hash % 0xff_ffff) as u32 + 1
}

fn append(tracer: &Tracer, separator: &str, to: &mut String) {
    text::write(tracer, &mut |piece| match piece {
        SEPARATOR => to.push_str(separator),
        // Serde can rename a field to any text.
        _ => piece.chars().for_each(|letter| to.push(if letter < ' ' { ' ' } else { letter })),
    });
}
