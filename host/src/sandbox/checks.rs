//! Adds the preemption checks that wasmtime leaves out.
//!
//! Wasmtime looks for a tick at the start of each function and loop, and before each large bulk operation. It never
//! looks while calls return, nor in straight-line code. An empty loop is a check, so this puts one wherever a guest
//! could otherwise run for long. Between two checks, no instruction then runs twice, and at most about twice
//! [`MAX_RUN`] bytes of code run at all.

use std::collections::HashSet;

use anyhow::Result;
use wasmparser::{FunctionBody, Operator};

const EMPTY_LOOP: [u8; 3] = [0x03, 0x40, 0x0b];

/// This many bytes of code take a few milliseconds at the worst. Ordinary functions are far smaller.
const MAX_RUN: usize = 100_000;

/// Rewrites the functions of one module, in their order.
pub struct Checks<'a> {
    /// For each function so far, imports first: the bytes of code that can run unchecked just before it returns.
    unchecked: Vec<usize>,
    /// A function that makes a tail call returns by way of another, which may be any.
    tail_callers: &'a HashSet<u32>,
}

impl<'a> Checks<'a> {
    pub fn new(imports: u32, tail_callers: &'a HashSet<u32>) -> Self {
        Self { unchecked: vec![0; imports as usize], tail_callers }
    }

    /// Returns the next function's body with its checks. `wasm` is the whole module.
    pub fn add_to(&mut self, wasm: &[u8], body: &FunctionBody<'_>) -> Result<Vec<u8>> {
        let (range, mut operators) = (body.range(), body.get_operators_reader()?);
        let own_run = range.len().min(MAX_RUN);
        let mut longest_run = own_run;
        let mut rewritten = Vec::with_capacity(range.len());
        let mut copied = range.start;
        let mut next_periodic = range.start + MAX_RUN;
        // A branch can jump over a periodic check, but only to the end of a block that was open there. Those blocks are
        // the outermost `skippable` of the `depth` that are open, and each gets a check at its end.
        let (mut depth, mut skippable) = (0_usize, 0);
        loop {
            let operator = operators.read()?;
            if operators.eof() {
                break;
            }
            let mut needs_check = match operator {
                Operator::Call { function_index } => match self.run_before_return(function_index) {
                    Some(run) if run + own_run <= MAX_RUN => {
                        longest_run = longest_run.max(run + own_run);
                        false
                    }
                    _ => true,
                },
                Operator::CallIndirect { .. } | Operator::CallRef { .. } => true,
                Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => {
                    depth += 1;
                    false
                }
                Operator::Else => depth <= skippable,
                Operator::End => {
                    depth -= 1;
                    let was_skippable = depth < skippable;
                    skippable = skippable.min(depth);
                    was_skippable
                }
                _ => false,
            };
            let position = operators.original_position();
            if position >= next_periodic {
                (needs_check, skippable, next_periodic) = (true, depth, position + MAX_RUN);
            }
            if needs_check {
                rewritten.extend_from_slice(&wasm[copied..position]);
                rewritten.extend(EMPTY_LOOP);
                copied = position;
            }
        }
        rewritten.extend_from_slice(&wasm[copied..range.end]);
        self.unchecked.push(longest_run);
        Ok(rewritten)
    }

    /// Returns `None` for a call that may be part of a recursion. Every cycle of calls has one that is indirect, goes
    /// to a function that is not an earlier one, or goes to a function that makes a tail call.
    fn run_before_return(&self, callee: u32) -> Option<usize> {
        self.unchecked.get(callee as usize).copied().filter(|_| !self.tail_callers.contains(&callee))
    }
}

#[cfg(test)]
mod tests {
    use wasmparser::{Parser, Payload};

    use super::*;

    /// The number of checks that each function gets.
    fn count_checks(functions: &str, tail_callers: &[u32]) -> Vec<usize> {
        let wasm = wat::parse_str(format!("(module {functions})")).unwrap();
        let tail_callers = tail_callers.iter().copied().collect();
        let mut checks = Checks::new(0, &tail_callers);
        let count = |payload| match payload {
            Ok(Payload::CodeSectionEntry(body)) => {
                Some((checks.add_to(&wasm, &body).unwrap().len() - body.range().len()) / EMPTY_LOOP.len())
            }
            _ => None,
        };
        Parser::new(0).parse_all(&wasm).filter_map(count).collect()
    }

    #[test]
    fn only_calls_that_may_recur_are_checked() {
        assert_eq!(count_checks("(func) (func (call 0)) (func (call 2) (call 3)) (func)", &[]), [0, 0, 2, 0]);
        assert_eq!(count_checks("(func (return_call 1)) (func (call 0))", &[0]), [0, 1]);
    }

    #[test]
    fn a_long_chain_of_returns_is_checked() {
        let work = "nop ".repeat(MAX_RUN * 2 / 5);
        let chain: String = (0..5).map(|callee| format!("(func (call {callee}) {work})")).collect();
        assert_eq!(count_checks(&format!("(func {work}) {chain}"), &[]), [0, 0, 1, 0, 1, 0]);
    }

    #[test]
    fn no_branch_jumps_over_the_checks_of_a_long_function() {
        let work = "nop ".repeat(MAX_RUN);
        assert_eq!(count_checks(&format!("(func {work} {work} nop)"), &[]), [2]);
        let skipping = format!("(func (block) (block (if (i32.const 0) (then {work}) (else nop))) (block))");
        // The periodic check, and one each at the `else` and at the ends of the two blocks around it.
        assert_eq!(count_checks(&skipping, &[]), [4]);
    }
}
