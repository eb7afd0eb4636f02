//! Cuts bytes into frames, and wraps frames in bytes. It does no I/O.

use std::ops::Range;

use crate::actor::failure::{Failure, Status};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// Each frame ends with `\n` or `\r\n`.
    Lines,
    /// Each frame follows its length, big-endian in this many bytes.
    Length(usize),
}

#[derive(Debug, PartialEq)]
pub enum Cut {
    /// The range of the frame's contents, and the frame's total length.
    Frame(Range<usize>, usize),
    Incomplete,
    TooLong,
}

impl Framing {
    /// Looks for a frame of at most `most` bytes at the start of `bytes`. No line ends in the first
    /// `searched` of them.
    pub fn cut(self, bytes: &[u8], searched: usize, most: usize) -> Cut {
        match self {
            Self::Lines => {
                let end = bytes[searched..].iter().position(|&byte| byte == b'\n').map(|at| searched + at);
                let line = &bytes[..end.unwrap_or(bytes.len())];
                match (line.strip_suffix(b"\r").unwrap_or(line).len(), end) {
                    (len, _) if len > most => Cut::TooLong,
                    (len, Some(end)) => Cut::Frame(0..len, end + 1),
                    (_, None) => Cut::Incomplete,
                }
            }
            Self::Length(width) => {
                let Some(head) = bytes.get(..width) else { return Cut::Incomplete };
                match head.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)) {
                    len if len > most => Cut::TooLong,
                    len if width + len > bytes.len() => Cut::Incomplete,
                    len => Cut::Frame(width..width + len, width + len),
                }
            }
        }
    }

    /// The parts to write for `frame`. A frame that the peer would read as something else is refused.
    pub fn wrap<'a>(self, frame: &'a [u8], head: &'a mut [u8; 8]) -> Result<[&'a [u8]; 2], Failure> {
        match self {
            Self::Lines if frame.contains(&b'\n') => Err(Status::INVALID.because("a line cannot hold a line end")),
            Self::Lines => Ok([frame, if frame.ends_with(b"\r") { b"\r\n" } else { b"\n" }]),
            Self::Length(width) if frame.len() >> (8 * width) > 0 => {
                Err(Status::INVALID.because(format!("the length {} does not fit in {width} bytes", frame.len())))
            }
            Self::Length(width) => {
                *head = (frame.len() as u64).to_be_bytes();
                Ok([&head[8 - width..], frame])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MOST: usize = 6;

    /// The frames in `bytes` when they come `step` at a time, and whether one was too long.
    fn frames(framing: Framing, bytes: &[u8], step: usize) -> (Vec<Vec<u8>>, bool) {
        let (mut frames, mut held) = (Vec::new(), Vec::new());
        for piece in bytes.chunks(step) {
            let mut searched = held.len();
            held.extend_from_slice(piece);
            loop {
                match framing.cut(&held, std::mem::take(&mut searched), MOST) {
                    Cut::Frame(contents, all) => {
                        frames.push(held[contents].to_vec());
                        held.drain(..all);
                    }
                    Cut::Incomplete => break,
                    Cut::TooLong => return (frames, true),
                }
            }
            assert!(held.len() <= MOST + 4);
        }
        (frames, false)
    }

    fn framing() -> impl Strategy<Value = Framing> {
        prop::sample::select(&[Framing::Lines, Framing::Length(2), Framing::Length(4)][..])
    }

    fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(&b"\0\0\0\0\x01\x03\r\na"[..]), 0..=most)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_give_the_same_frames_however_they_arrive(
            framing in framing(), bytes in bytes(60), step in 1..9_usize
        ) {
            prop_assert_eq!(frames(framing, &bytes, step), frames(framing, &bytes, 60));
        }

        #[test]
        fn what_is_wrapped_is_cut_back(framing in framing(), sent in prop::collection::vec(bytes(MOST), 0..8)) {
            let wrap = |frame: Vec<u8>| {
                framing.wrap(&frame, &mut [0; 8]).ok().map(|parts| (frame.clone(), parts.concat()))
            };
            let (sent, wire): (Vec<_>, Vec<_>) = sent.into_iter().filter_map(wrap).unzip();
            prop_assert_eq!(frames(framing, &wire.concat(), 3), (sent, false));
        }
    }
}
