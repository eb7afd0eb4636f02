//! The end of an activation, in two steps. The instance goes at once. The rest stays until the turns that had ended are
//! committed and their effects have left, and only then can the key be activated again.

use super::activation::Stage;
use super::effects::{Effect, IN_LINE, STORE};
use super::turn::activation;
use crate::actor::address::Target;
use crate::actor::envelope::{Envelope, Kind, Payload, Ticket};
use crate::actor::failure::{Exit, Failure, Outcome, Reason, Status};
use crate::actor::key::Key;
use crate::actor::mailbox::Leftovers;
use crate::actor::scope;
use crate::delivery::Sender;
use crate::lifecycle::Phase;
use crate::runtime::context::Context;
use crate::runtime::token::{NoInstance, RunToken};
use crate::runtime::{Runtime, reaper};
use crate::sandbox::host::Host;

/// Mail is passed on to this many activations that end before they get to it, as one does that kills itself at its start.
const MAX_FRUITLESS: u32 = 64;

pub(super) enum Cause {
    /// The guest has ended, or has been killed. Its open turn is discarded, and earlier turns are kept.
    Exit(Exit),
    /// A load or a commit has failed. All turns that are not known to be committed are discarded.
    Store(Failure),
    /// A simulation has crashed.
    Crash,
}

pub(super) struct Ending {
    exit: Exit,
    /// The callers whose answers have been discarded.
    callers: Vec<Ticket>,
    /// What the callers get whose requests have begun. By default, they learn of the exit.
    failure: Option<Failure>,
    /// What the mail gets that has not begun, if the next activation would fare no better with it.
    refusal: Option<Failure>,
}

pub(super) fn begin(token: RunToken, cause: Cause) -> RunToken {
    // The exit is in `cause`.
    let (context, _) = *token.end(Reason::Stopped.because(""));
    begin_without_instance(context, cause)
}

/// An actor that is ending already can come here again, if its last commit fails.
pub(super) fn begin_without_instance(mut context: Context, cause: Cause) -> RunToken {
    context.end_callback();
    if std::mem::take(&mut context.is_listed) {
        context.runtime.awake.remove(context.address(), context.meters());
    }
    let earlier = std::mem::replace(&mut activation(&mut context).stage, Stage::Started);
    let is_loaded = !matches!(earlier, Stage::New | Stage::Loading);
    let mut ending = match cause {
        Cause::Exit(exit) => discard_turn(&mut context, exit),
        Cause::Store(failure) => discard_all(&mut context, failure, is_loaded),
        Cause::Crash => {
            activation(&mut context).forget_job();
            let crash = Status::OUTCOME_UNKNOWN.because("the node has crashed");
            Ending { exit: Reason::Stopped.because(""), ..discard_all(&mut context, crash, false) }
        }
    };
    if let Stage::Ending(mut earlier) = earlier {
        ending.callers.append(&mut earlier.callers);
        ending.refusal = ending.refusal.or(earlier.refusal);
    }
    let activation = activation(&mut context);
    (activation.stage, activation.starting) = (Stage::Ending(Box::new(ending)), None);
    RunToken::asleep(context, NoInstance::Unborn)
}

fn callers_of(effects: Vec<Effect>) -> Vec<Ticket> {
    effects.iter().filter_map(Effect::caller).collect()
}

/// Also counts a try of the stored work that has come to nothing.
fn discard_turn(context: &mut Context, exit: Exit) -> Ending {
    let Context { durable: Some(activation), outbox, owner, lifecycle, .. } = context else { unreachable!() };
    let is_killed = matches!(exit.reason, Reason::Killed);
    // An actor that exits while it starts would never get to its mail either.
    let cannot_start = !is_killed && matches!(lifecycle.phase(), Phase::Starting);
    let suspects = activation.agenda.suspects(&activation.journal);
    let callers = callers_of(outbox.discard_turn());
    activation.journal.discard_turn();

    let tried: Vec<_> = match exit.reason {
        _ if cannot_start || activation.fruitless >= MAX_FRUITLESS => {
            Vec::from_iter((!activation.agenda.is_idle()).then_some(None))
        }
        // The work is simply due still.
        Reason::Stopped | Reason::CutOff => Vec::new(),
        _ => suspects.into_iter().map(Some).collect(),
    };
    if !tried.is_empty() {
        tried.into_iter().for_each(|id| activation.journal.fail(id, &exit.to_string(), &owner.role.limits));
        activation.journal.end_turn(outbox.end_turn());
    }
    let refusal =
        cannot_start.then(|| Status::DIED.because(format!("cannot activate {}: it {exit}", activation.key())));
    Ending { exit, callers, failure: None, refusal }
}

fn discard_all(context: &mut Context, failure: Failure, passes_mail_on: bool) -> Ending {
    let journal = &mut activation(context).journal;
    journal.discard_all();
    let committed = journal.committed();
    let callers = callers_of(context.outbox.discard_after(committed));
    let has_moved = failure.status() == Status::UNAVAILABLE;
    let exit = if has_moved { Reason::Stopped } else { Reason::Failed }.because(failure.text());
    Ending { exit, callers, refusal: (!passes_mail_on && !has_moved).then(|| failure.clone()), failure: Some(failure) }
}

/// All that the actor has committed is settled. Passes its mail on, and reaps it.
pub(super) fn finish(token: RunToken) {
    let (mut context, _) = *token.end(Reason::Stopped.because(""));
    let (runtime, address) = (context.runtime, context.address());
    let activation = *context.durable.take().expect("only a durable actor comes here");
    let (key, has_work) = (activation.key().clone(), !activation.agenda.is_idle());
    let fruitless = activation.fruitless;
    let Stage::Ending(ending) = activation.stage else { unreachable!("the actor is ending") };
    let Ending { exit, mut callers, failure, refusal } = *ending;

    // Senders that find the mailbox closed wait for this lock, so their mail goes behind what is passed on.
    let lock = runtime.keys.lock(&key);
    runtime.registry().names.unregister(key.name(), address);
    let mut mail = runtime.registry().slot(address).mailbox.close();
    mail.queued =
        activation.intake.into_mail().chain(mail.queued).filter(|envelope| envelope.kind.is_bounded()).collect();
    // A sender that waits with a deadline could not take its message out of another actor's line.
    let has_deadline = |(waiting, _): &mut (Envelope, _)| {
        waiting.id != IN_LINE.0 && runtime.delivery().router.is_local(waiting.source)
    };
    let turned_away: Vec<_> = mail.in_line.extract_if(.., has_deadline).collect();
    let refusal = refusal.or_else(|| pass_to_successor(runtime, &key, &mut mail, has_work, fruitless).err());
    drop(lock);
    dispose_of(runtime, &key, mail, refusal);
    for (waiting, _) in turned_away {
        let cause = Status::UNAVAILABLE.because(format!("{key} has left memory while the message waited for room"));
        runtime.delivery().fail(waiting.ticket(), address, &cause);
    }

    callers.extend(context.resources.cancel(&mut context.owner));
    let failure = failure.unwrap_or_else(|| Status::DIED.because(format!("{key} died: {exit}")));
    reaper::reap(context, &exit);
    callers.retain(|ticket| ticket.caller != STORE);
    callers.into_iter().for_each(|ticket| runtime.delivery().fail(ticket, address, &failure));
}

/// Activates the key again for `mail` and for its stored work, if it is still this node's.
fn pass_to_successor(
    runtime: &'static Runtime,
    key: &Key,
    mail: &mut Leftovers,
    has_work: bool,
    fruitless: u32,
) -> Outcome {
    if (mail.queued.is_empty() && !has_work) || !runtime.delivery().router.owns(key) {
        return Ok(());
    } else if fruitless >= MAX_FRUITLESS {
        return Err(Status::DIED.because(format!("{key} has ended {fruitless} times before it got to its mail")));
    }
    let mut successor = runtime.keys.create(runtime, key, mail)?;
    activation(successor.context()).fruitless += fruitless;
    if has_work {
        activation(successor.context()).agenda.nudge();
    }
    runtime.local().scheduler.submit(successor);
    Ok(())
}

/// Fails the mail that no successor has taken. Without a `refusal`, the key has moved, and the mail can follow it.
fn dispose_of(runtime: &Runtime, key: &Key, mail: Leftovers, refusal: Option<Failure>) {
    let (delivery, origin) = (runtime.delivery(), runtime.registry().origin());
    let is_operators = scope::tenant(key.module()) == scope::OPERATOR;
    for envelope in mail.queued {
        let Some(failure) = refusal.clone().or_else(|| forward(runtime, key, &envelope)) else { continue };
        if envelope.kind == Kind::Request {
            delivery.fail(envelope.ticket(), origin, &failure);
        } else {
            runtime.keys.note_lost_message(is_operators);
            delivery.local.count_dead_letters(1, &failure);
        }
    }
    for (waiting, _) in mail.in_line {
        runtime.keys.note_lost_message(is_operators);
        delivery.fail(waiting.ticket(), origin, &refusal.clone().unwrap_or_else(|| Failure::moved(key)));
    }
}

/// Sends mail that never ran to the key's new node. Returns why it cannot go there.
fn forward(runtime: &Runtime, key: &Key, envelope: &Envelope) -> Option<Failure> {
    let delivery = runtime.delivery();
    // A node speaks only for its own actors.
    if !delivery.router.is_local(envelope.source) {
        return Some(Failure::moved(key));
    }
    let tenant = runtime.tenants.get(scope::tenant(key.name())).unwrap_or(runtime.tenants.operator);
    let from = Sender { address: envelope.source, ..delivery.operator_for(tenant) };
    let (call, payload) = (envelope.ticket().call, Payload { format: envelope.format, body: &envelope.body });
    let posted =
        delivery.post(from, (envelope.kind == Kind::Request).then_some(call), Target::Name(key.name()), payload);
    posted.map(|(_, woken)| delivery.local.wake(woken)).err()
}
