//! Where an actor is in its life. Each event has one method here, which makes the transition and says what to do next.
//!
//! ```text
//! Unborn ──init──▶ Starting ──▶ Running ──stop──▶ Stopping ──▶ (ended)
//!                               │  ▲  ▲
//!                          save │  │  └────────── Resuming
//!                               ▼  │ given up        ▲
//!                             Upgrading ──new code───┘
//! ```
//!
//! A guest can await in `init`, `resume` and `stop`, by holding its mail. Those phases therefore last until a callback
//! returns with the mail released. An actor can end in any phase. Hibernation is no phase: it changes only whether the
//! actor has an instance.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::actor::envelope::Ticket;
use crate::actor::failure::{Exit, Failure, Reason, Status};
use crate::stored::stored;

/// Checkpoints store these names, and old checkpoints the order of the first four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// `init` has not been called. A supervised actor's successor waits here for its turn.
    Unborn,
    /// `init` has been called.
    Starting,
    #[default]
    Running,
    /// `stop` has been called.
    Stopping,
    /// `save` has been called, and the old code has yet to give its state.
    Upgrading,
    /// The new code's `resume` has been called.
    Resuming,
}

/// The state that the old code has given for an upgrade, or why it refuses.
pub type SavedState = Result<Vec<u8>, Failure>;

pub struct Lifecycle {
    phase: Phase,
    /// Whether the guest has asked for its mail to wait.
    is_holding: bool,
    /// Whether the guest has said that its work is over, and that only its clean-up is left.
    is_finishing: bool,
    /// Who waits for the actor to start, or to resume.
    starter: Option<Ticket>,
    /// Set from `upgrades.saved` until the end of that callback.
    saved: Option<Box<SavedState>>,
}

/// What to do after a callback has returned.
#[derive(Debug, PartialEq)]
#[must_use]
pub enum Next {
    Continue,
    /// The actor has started or resumed: tell its supervisor, and whoever waits for that.
    ReportStart(Option<Ticket>),
    /// Try the new code on this state. The actor is running again, in case that fails.
    TryUpgrade(SavedState),
    /// The actor's `stop` is complete.
    End(Exit),
}

/// What follows from an actor's end.
#[derive(Debug, PartialEq)]
#[must_use]
pub struct Ending {
    /// Whether the actor has done all of its work within its start, which then counts as a success.
    pub completes_start: bool,
    /// Who waits for the start. Unless that is complete, [`start_failure`](Self::start_failure) is their answer.
    pub starter: Option<Ticket>,
    /// The reason by which a supervisor decides on a restart.
    pub restart_reason: Reason,
    /// Whether the actor never began on its mail, which can then wait for a successor.
    pub passes_mail_on: bool,
    was_resuming: bool,
}

stored! {
    pub struct LifecycleImage {
        pub phase: Phase,
        pub is_holding: bool,
        pub is_finishing: bool,
        pub starter: Option<Ticket>,
    }
}

impl Lifecycle {
    pub fn unborn(starter: Option<Ticket>) -> Self {
        Self { phase: Phase::Unborn, is_holding: false, is_finishing: false, starter, saved: None }
    }

    /// For a native actor, which has no `init`.
    pub fn running() -> Self {
        Self { phase: Phase::Running, ..Self::unborn(None) }
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether messages and requests wait in the mailbox.
    #[inline]
    pub fn holds_mail(&self) -> bool {
        self.is_holding || self.phase != Phase::Running
    }

    /// Whether the guest is in the middle of something, such as an exclusive handler that awaits.
    pub fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Whether [`after_callback`](Self::after_callback) is sure to have nothing to say.
    #[inline]
    pub fn is_steady(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn takes_signals(&self) -> bool {
        self.phase != Phase::Unborn
    }

    #[inline]
    pub fn hold(&mut self, is_holding: bool) {
        self.is_holding = is_holding;
    }

    pub fn finish(&mut self) {
        self.is_finishing = true;
    }

    /// The actor's arguments have come. Returns whether to call `init`, which runs only once.
    #[must_use]
    pub fn start(&mut self) -> bool {
        let is_unborn = self.phase == Phase::Unborn;
        if is_unborn {
            self.phase = Phase::Starting;
        }
        is_unborn
    }

    /// A request to stop has reached the front of the mailbox, which it does only while the actor is running.
    pub fn stop(&mut self) {
        self.phase = Phase::Stopping;
    }

    /// An upgrade has been ordered, or withdrawn. Returns whether to call `save`. An actor that has yet to start is asked
    /// again once it has.
    #[must_use]
    pub fn review_upgrade(&mut self, is_ordered: bool) -> bool {
        if !matches!(self.phase, Phase::Running | Phase::Upgrading) {
            return false;
        }
        self.phase = if is_ordered { Phase::Upgrading } else { Phase::Running };
        is_ordered
    }

    /// The old code gives its state, or refuses to.
    pub fn offer_state(&mut self, state: Result<&[u8], impl fmt::Display>) -> Result<(), Failure> {
        if self.phase != Phase::Upgrading || self.saved.is_some() {
            return Err(Status::INVALID.because("no upgrade waits for this"));
        }
        let refusal = |cause| Status::FAILED.because(format!("the old code cannot save its state: {cause}"));
        self.saved = Some(Box::new(state.map(Vec::from).map_err(refusal)));
        Ok(())
    }

    /// The new code has taken over. `starter` is told once its `resume` is complete.
    pub fn resume(&mut self, starter: Option<Ticket>) {
        *self = Self { phase: Phase::Resuming, ..Self::unborn(starter) };
    }

    pub fn after_callback(&mut self) -> Next {
        if let Some(saved) = self.saved.take() {
            self.phase = Phase::Running;
            return Next::TryUpgrade(*saved);
        }
        match self.phase {
            Phase::Starting | Phase::Resuming if !self.is_holding => {
                self.phase = Phase::Running;
                Next::ReportStart(self.starter.take())
            }
            Phase::Stopping if !self.is_holding => Next::End(Reason::Stopped.because("")),
            _ => Next::Continue,
        }
    }

    /// The actor has ended for this reason.
    pub fn end(&self, reason: Reason, was_asked_to_stop: bool) -> Ending {
        let is_starting = matches!(self.phase, Phase::Starting | Phase::Resuming);
        let completes_start = is_starting && reason == Reason::Exited;
        // An actor that was to end anyway has not failed at its work, whatever went wrong on its way out.
        let was_ending = self.is_finishing || was_asked_to_stop;
        Ending {
            completes_start,
            starter: self.starter,
            restart_reason: if was_ending && reason.is_failure() { Reason::Stopped } else { reason },
            passes_mail_on: self.phase == Phase::Unborn || (is_starting && !completes_start),
            was_resuming: self.phase == Phase::Resuming,
        }
    }

    /// An upgrade that has not reached the new code is not carried on after a restore.
    pub fn export(&self) -> LifecycleImage {
        let Self { phase, is_holding, is_finishing, starter, .. } = *self;
        let phase = if phase == Phase::Upgrading { Phase::Running } else { phase };
        LifecycleImage { phase, is_holding, is_finishing, starter }
    }

    pub fn import(LifecycleImage { phase, is_holding, is_finishing, starter }: LifecycleImage) -> Self {
        Self { phase, is_holding, is_finishing, starter, saved: None }
    }
}

impl Ending {
    pub fn start_failure(&self, exit: &Exit) -> Failure {
        let callback = if self.was_resuming { "the actor has ended: the new code's `resume`" } else { "`init`" };
        Status::DIED.because(format!("{callback} {exit}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actor::address::Address;
    use crate::actor::envelope::CallId;

    const STARTER: Ticket = Ticket { caller: Address(1), call: CallId(2) };

    fn starting() -> Lifecycle {
        let mut life = Lifecycle::unborn(Some(STARTER));
        assert!(life.start());
        life
    }

    fn state(bytes: &[u8]) -> Result<&[u8], &str> {
        Ok(bytes)
    }

    #[test]
    fn a_start_lasts_until_the_mail_is_released_and_is_reported_once() {
        let mut life = starting();
        life.hold(true);
        assert_eq!(life.after_callback(), Next::Continue);
        life.hold(false);
        assert!(life.holds_mail());
        assert_eq!(life.after_callback(), Next::ReportStart(Some(STARTER)));
        assert!(!life.holds_mail() && life.is_steady() && !life.start());
        assert_eq!(life.after_callback(), Next::Continue);
    }

    #[test]
    fn a_stop_lasts_until_the_mail_is_released() {
        let mut life = Lifecycle::running();
        life.stop();
        life.hold(true);
        assert_eq!(life.after_callback(), Next::Continue);
        life.hold(false);
        assert_eq!(life.after_callback(), Next::End(Reason::Stopped.because("")));
    }

    #[test]
    fn only_a_running_actor_is_upgraded_and_a_withdrawn_upgrade_takes_no_state() {
        let mut life = starting();
        assert!(!life.review_upgrade(true) && life.offer_state(state(b"")).is_err());
        let mut life = Lifecycle::running();
        assert!(life.review_upgrade(true) && life.holds_mail());
        assert!(!life.review_upgrade(false) && !life.holds_mail());
        assert!(life.offer_state(state(b"late")).is_err());
    }

    #[test]
    fn the_old_code_runs_again_unless_the_new_takes_over() {
        let mut life = Lifecycle::running();
        assert!(life.review_upgrade(true));
        assert_eq!(life.after_callback(), Next::Continue);
        assert!(life.offer_state(state(b"once")).is_ok() && life.offer_state(state(b"twice")).is_err());
        assert_eq!((life.after_callback(), life.phase()), (Next::TryUpgrade(Ok(b"once".into())), Phase::Running));
        life.hold(true);
        life.resume(Some(STARTER));
        let (exit, ending) = (Reason::Panicked.because("oops"), life.end(Reason::Panicked, false));
        assert!(ending.start_failure(&exit).text().ends_with("`resume` panicked: oops"));
        assert_eq!(life.after_callback(), Next::ReportStart(Some(STARTER)));
    }

    #[test]
    fn an_exit_completes_a_start_and_a_failed_start_passes_its_mail_on() {
        let outcome = |life: &Lifecycle, reason| {
            let Ending { completes_start, passes_mail_on, .. } = life.end(reason, false);
            (completes_start, passes_mail_on)
        };
        assert_eq!(outcome(&starting(), Reason::Exited), (true, false));
        assert_eq!(outcome(&starting(), Reason::Failed), (false, true));
        assert_eq!(outcome(&Lifecycle::unborn(None), Reason::Killed), (false, true));
        assert_eq!(outcome(&Lifecycle::running(), Reason::Trapped), (false, false));
    }

    #[test]
    fn a_failure_on_the_way_out_counts_as_a_stop() {
        let mut life = Lifecycle::running();
        assert_eq!(life.end(Reason::Trapped, false).restart_reason, Reason::Trapped);
        assert_eq!(life.end(Reason::Trapped, true).restart_reason, Reason::Stopped);
        life.finish();
        assert_eq!(life.end(Reason::Panicked, false).restart_reason, Reason::Stopped);
        assert_eq!(life.end(Reason::ParentEnded, false).restart_reason, Reason::ParentEnded);
    }

    #[test]
    fn a_checkpoint_gives_an_upgrade_up() {
        let mut life = Lifecycle::running();
        assert!(life.review_upgrade(true));
        assert!(Lifecycle::import(life.export()).is_steady());
    }
}
