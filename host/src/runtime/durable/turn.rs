//! A durable actor's time on a worker.
//!
//! Here a turn is what commits as one: all callbacks up to the first that returns with the mail not held. The actor does not
//! wait for the commit. It goes on to its next turn, and lets the effects of earlier ones out as the writer confirms them.

use std::mem;

use super::activation::{Activation, Presence, Stage};
use super::effects::{self, IN_LINE, STORE};
use super::ending::{self, Cause};
use super::eviction;
use crate::actor::envelope::{CallId, Envelope, Kind, Ticket};
use crate::actor::failure::{Exit, Reason, Status};
use crate::actor::mailbox::Work;
use crate::clock::{self, MILLISECOND};
use crate::delivery::Due;
use crate::durable::{Item, Opener};
use crate::lifecycle::{Next, Phase};
use crate::runtime::callback::{self, Callback};
use crate::runtime::context::Context;
use crate::runtime::token::RunToken;
use crate::runtime::{hibernation, preemption, renewal, turn};
use crate::sandbox::Instance;
use crate::sandbox::host::Host;
use crate::scheduler::WorkerContext;
use crate::store::State;

/// An actor takes this many steps before others get its worker.
const STEPS: usize = 64;

/// An actor takes no more mail while this many bytes of changes and effects wait for the store, or its `turn_size`.
const MAX_BACKLOG: usize = 1 << 20;

/// How long one step lets effects out. A publication to a crowd takes a while.
const RELEASE_TIME: u64 = MILLISECOND;

/// How often an actor that waits for memory looks again.
const MEMORY_PAUSE: u64 = 2 * MILLISECOND;

/// Whether a step has left more to do.
#[derive(PartialEq)]
enum Progress {
    Busy,
    Idle,
}

pub(super) fn activation(context: &mut Context) -> &mut Activation {
    context.durable.as_mut().expect("only a durable actor comes here")
}

/// Returns the token if the actor has more to do.
#[inline(never)]
pub fn take_turn(mut token: RunToken, worker: &mut WorkerContext<RunToken>) -> Option<RunToken> {
    let runtime = token.context().runtime;
    mem::swap(&mut token.context().worker, worker);
    let mut progress = Progress::Busy;
    for _ in 0..if runtime.simulation.is_some() { 1 } else { STEPS } {
        (token, progress) = step(token);
        if preemption::must_yield(&mut token) || progress == Progress::Idle {
            break;
        }
    }
    let context = token.context();
    context.book_time();
    mem::swap(&mut context.worker, worker);
    if progress == Progress::Busy {
        return Some(token);
    } else if matches!(activation(context).stage, Stage::Ending(_)) && activation(context).is_settled() {
        ending::finish(token);
        return None;
    }
    let (address, holds_mail) = (context.address(), !takes_mail(context));
    runtime.registry().slot(address).mailbox.park(token, holds_mail).0
}

/// Whether a new handler can begin.
fn may_run(context: &mut Context) -> bool {
    let backlog = context.outbox.bytes() + activation(context).journal.backlog();
    let has_room = backlog <= MAX_BACKLOG.min(context.owner.role.limits.turn_size.0);
    matches!(activation(context).stage, Stage::Started) && !context.lifecycle.holds_mail() && has_room
}

/// Whether mail can move from the mailbox to the intake. Before the load, that lets a call's lookup go with it.
pub fn takes_mail(context: &mut Context) -> bool {
    let is_waiting = matches!(activation(context).stage, Stage::New | Stage::Loading | Stage::Loaded { .. });
    let intake = &activation(context).intake;
    !intake.is_full() && intake.first().is_none() && (is_waiting || may_run(context))
}

fn step(mut token: RunToken) -> (RunToken, Progress) {
    let context = token.context();
    let (runtime, address) = (context.runtime, context.address());
    let mailbox = &runtime.registry().slot(address).mailbox;
    if runtime.keys.is_crashing() {
        return (ending::begin(token, Cause::Crash), Progress::Idle);
    }
    let Context { durable: Some(own), owner, .. } = context else { unreachable!("only a durable actor comes here") };
    if let Err(failure) = own.collect(runtime, &owner.role) {
        return (ending::begin(token, Cause::Store(failure)), Progress::Busy);
    }
    // Mail that waits can share the next job, so that goes out only once the mailbox is empty or the intake is full.
    if takes_mail(context) && mailbox.inspect().is_some_and(|(count, _)| count > 0) {
        return take_from_mailbox(token);
    }
    activation(context).submit(runtime);
    if release(context) == Progress::Busy {
        return (token, Progress::Busy);
    }
    if matches!(activation(context).stage, Stage::Ending(_)) {
        mailbox.forget_kill();
    } else if let Some(exit) = mailbox.pending_kill() {
        return (ending::begin(token, Cause::Exit(*exit)), Progress::Busy);
    } else if activation(context).start_deadline.is_some_and(|deadline| clock::now() >= deadline) {
        let exit = Reason::Limit.because("its start has taken longer than `time` and `call_timeout` together");
        return (ending::begin(token, Cause::Exit(exit)), Progress::Busy);
    } else if is_ready_to_start(context) {
        return (start(token), Progress::Busy);
    } else if may_run(context)
        && !must_wait_to_stop(context)
        && let Some(item) = activation(context).intake.pop()
    {
        activation(context).fruitless = 0;
        return (run(token, item), Progress::Busy);
    }
    take_from_mailbox(token)
}

/// Lets out the effects of the turns that are committed.
fn release(context: &mut Context) -> Progress {
    let Some(committed) = activation(context).journal.committed() else { return Progress::Idle };
    let mut began = None;
    while let Some(effect) = context.outbox.release(committed) {
        effects::perform(context, effect);
        let now = clock::now();
        if now - *began.get_or_insert(now) > RELEASE_TIME {
            context.is_yielding = true;
            return Progress::Busy;
        }
    }
    Progress::Idle
}

fn take_from_mailbox(mut token: RunToken) -> (RunToken, Progress) {
    let (context, mut admitted) = (token.context(), Vec::new());
    let (delivery, address) = (context.runtime.delivery(), context.address());
    let next = delivery.registry().slot(address).mailbox.next(!takes_mail(context), &mut admitted);
    delivery.tell_admitted(address, &mut admitted);
    let Some((work, _)) = next else { return (token, Progress::Idle) };
    let Some(activation) = &mut context.durable else { unreachable!("only a durable actor comes here") };
    match (work, &activation.stage) {
        (Work::Kill(_), Stage::Ending(_)) => {}
        (Work::Upgrade, _) => renewal::while_running(context),
        (Work::Kill(exit), _) => token = ending::begin(token, Cause::Exit(*exit)),
        (Work::Nudge, _) => activation.agenda.nudge(),
        (Work::Envelope(envelope), _) if envelope.kind.is_held() => {
            if let Err(failure) = activation.intake.push_mail(&envelope) {
                refuse(context, &envelope, Envelope::failure(address, CallId(envelope.id), &failure));
            }
        }
        (Work::Envelope(refusal @ Envelope { kind: Kind::Failure, id, .. }), _) if id == IN_LINE.0 => {
            delivery.local.count_dead_letters(1, &refusal.to_failure());
        }
        (Work::Envelope(Envelope { kind, id, .. }), _) if kind == Kind::Stored || id == IN_LINE.0 => {}
        (Work::Envelope(envelope), Stage::Started) => token = handle(token, envelope),
        (Work::Signal(number), Stage::Started) => token = run(token, Item::Signal(number)),
        (Work::Signal(number), _) if !activation.intake.is_full() => activation.intake.push(Item::Signal(number)),
        (Work::Envelope(_) | Work::Signal(_), _) => {}
    }
    (token, Progress::Busy)
}

/// Answers mail that the guest does not get. The answer rests only on what is committed, so it need not wait.
fn refuse(context: &mut Context, mail: &Envelope, answer: Envelope) {
    let delivery = context.runtime.delivery();
    if mail.kind == Kind::Request {
        context.follow(delivery.answer(mail.source, Envelope { source: context.address(), ..answer }));
    } else if answer.kind == Kind::Failure && answer.format != Status::UNAVAILABLE.0 {
        delivery.local.count_dead_letters(1, &answer.to_failure());
    }
}

/// Has the actor look again at `time`.
fn set_alarm(context: &Context, time: u64) {
    context.runtime.local().timers.add(time, Due::Durable(context.address()));
}

/// A burst of activations can outrun eviction, so a start waits a while for memory before it fails for want of it.
fn is_ready_to_start(context: &mut Context) -> bool {
    let Stage::Loaded { since, next_look, .. } = &mut activation(context).stage else { return false };
    let (since, now) = (*since, clock::now());
    if now < *next_look {
        return false;
    }
    *next_look = now + MEMORY_PAUSE;
    let role = &context.owner.role;
    if context.runtime.switches.find(role.tenant()).is_some_and(|switch| switch.postpones(&role.module.name)) {
        set_alarm(context, now + MEMORY_PAUSE);
        return false;
    }
    let fits = |times| context.owner.charge.could_grow(role.code().initial_memory().saturating_mul(times));
    // The guest needs room to grow too, unless there is nobody left to evict for that.
    if now - since >= role.limits.call_timeout.0 / 2
        || fits(4)
        || (!eviction::evict_one(context.runtime, role.tenant()) && fits(1))
    {
        return true;
    }
    set_alarm(context, now + MEMORY_PAUSE);
    false
}

/// Handlers that are under way get half of the `stop_timeout` to answer, before a stop that is next in the intake.
fn must_wait_to_stop(context: &mut Context) -> bool {
    let is_stop = matches!(activation(context).intake.first(), Some(Item::Mail(Envelope { kind: Kind::Stop, .. })));
    if !is_stop || context.resources.requests.is_empty() {
        return false;
    }
    let ends = clock::now().saturating_add(context.owner.role.limits.stop_timeout.0 / 2);
    if activation(context).stop_deadline.is_none() {
        set_alarm(context, ends);
    }
    clock::now() < *activation(context).stop_deadline.get_or_insert(ends)
}

fn start(mut token: RunToken) -> RunToken {
    let context = token.context();
    if let Err(exit) = renewal::before_start(context) {
        return ending::begin(token, Cause::Exit(exit));
    }
    let activation = activation(context);
    let Stage::Loaded { state, .. } = mem::replace(&mut activation.stage, Stage::Started) else { return token };
    activation.starting = None;
    let State { version, bytes } = state.unwrap_or(State { version: 0, bytes: Vec::new() });
    _ = context.lifecycle.start();
    let deadline = clock::now().saturating_add(context.owner.role.limits.start_time());
    let mut token = call(token, Callback::Other("activate"), |guest| guest.activate(version, &bytes));
    let context = token.context();
    if context.lifecycle.phase() == Phase::Starting && matches!(self::activation(context).stage, Stage::Started) {
        self::activation(context).start_deadline = Some(deadline);
        set_alarm(context, deadline);
    }
    token
}

fn run(mut token: RunToken, item: Item) -> RunToken {
    let context = token.context();
    let Context { durable: Some(activation), owner, .. } = context else { return token };
    match item {
        Item::Signal(number) => {
            activation.presence = Presence::Stored;
            call(token, Callback::Other("signal"), |guest| guest.signal(number))
        }
        Item::Mail(Envelope { kind: Kind::Stop, .. }) if !owner.role.code().has_stop() => {
            ending::begin(token, Cause::Exit(Reason::Stopped.because("")))
        }
        Item::Mail(Envelope { kind: Kind::Stop, .. }) => {
            context.lifecycle.stop();
            context.show_phase();
            call(token, Callback::Other("stop"), Instance::stop)
        }
        Item::Mail(envelope) => handle(token, envelope),
        Item::Keyed(mail, record) => {
            match activation.intake.admit(&mail, record, &mut activation.journal, &owner.role.limits) {
                Ok(envelope) => return handle(token, envelope.marked(mail.mark)),
                Err(answer) => refuse(context, &mail, answer),
            }
            token
        }
        Item::Work(work) if activation.agenda.begin(&work, &mut activation.journal) => {
            handle(token, Envelope::new(Kind::Request, STORE, work.id as u64, work.format, &work.body))
        }
        Item::Work(_) => token,
    }
}

fn handle(mut token: RunToken, mut envelope: Envelope) -> RunToken {
    let (context, ticket) = (token.context(), envelope.ticket());
    let (is_request, is_mail) = (envelope.kind == Kind::Request, envelope.kind.is_bounded());
    let work = (is_request && ticket.caller == STORE).then_some(ticket.call.0 as i64);
    if is_request && let Some(oldest) = context.resources.requests.make_room(&context.owner) {
        forget_request(context, oldest);
    }
    if turn::receive(context, &mut envelope) {
        let is_started = context.lifecycle.is_steady();
        let activation = activation(context);
        if activation.presence == Presence::Blank && is_started {
            activation.presence = Presence::FirstTurn;
        }
        activation.agenda.opener.get_or_insert(if is_mail { Opener::Mail(work) } else { Opener::Event });
        return call(token, Callback::Handle(&envelope), |guest| callback::handle(guest, &envelope));
    } else if work.is_some() {
        activation(context).agenda.opener = Some(Opener::Mail(work));
        return ending::begin(token, Cause::Exit(Reason::Limit.because("there is no memory for its stored work")));
    } else if is_request {
        forget_request(context, ticket);
        end_turn(context);
    }
    token
}

/// The guest cannot answer this request, and its caller has been told.
fn forget_request(context: &mut Context, ticket: Ticket) {
    let Context { durable: Some(activation), owner, .. } = context else { return };
    if ticket.caller == STORE {
        activation.agenda.abandon(ticket.call.0 as i64, &mut activation.journal, &owner.role.limits);
    } else {
        activation.intake.withdraw(ticket);
    }
}

/// Runs a callback, and ends the turn if that has.
fn call(
    token: RunToken,
    callback: Callback<'_>,
    run: impl FnOnce(&mut Instance<Context>) -> Result<(), Exit>,
) -> RunToken {
    let mut instance = match token.wake() {
        Ok(instance) => instance,
        Err(dead) => return ending::begin_without_instance(dead.0, Cause::Exit(dead.1)),
    };
    instance.begin_turn();
    let mut outcome = run(&mut instance);
    let context = instance.host();
    if outcome.is_ok() && !context.lifecycle.is_holding() && activation(context).abort.is_none() {
        outcome = instance.end_turn();
    }
    let mut token = RunToken::Awake(instance);
    let context = token.context();
    context.end_callback();
    context.meters().last_ran.set(clock::now());
    if let Some(cause) = activation(context).abort.take() {
        outcome = Err(Reason::Failed.because(format!("a reminder or durable message has failed: {cause}")));
    }
    match outcome {
        Err(exit) if exit.reason != Reason::Exited => {
            let exit = callback.blame(context, exit);
            return ending::begin(token, Cause::Exit(exit));
        }
        Ok(()) if context.lifecycle.is_holding() => effects::let_awaited_leave(context),
        _ => {
            let is_deleted = activation(context).journal.open_changes().is_deleted;
            end_turn(context);
            if let Some(exit) = outcome.err().or(is_deleted.then(|| Reason::Exited.because("it deleted itself"))) {
                return ending::begin(token, Cause::Exit(exit));
            }
        }
    }
    match context.lifecycle.after_callback() {
        Next::End(exit) => return ending::begin(token, Cause::Exit(exit)),
        Next::ReportStart(_) => {
            activation(context).start_deadline = None;
            context.show_phase();
        }
        Next::Continue | Next::TryUpgrade(_) => {}
    }
    if context.lifecycle.phase() == Phase::Stopping { token } else { hibernation::note_callback(token) }
}

fn end_turn(context: &mut Context) {
    let Context { durable: Some(activation), outbox, owner, .. } = context else { return };
    activation.agenda.opener = None;
    activation.intake.end_turn(&mut activation.journal, &owner.role.limits);
    let is_blank = activation.presence == Presence::Blank && activation.journal.open_changes().has_only_state();
    // All that a blank actor has answered is refusals, which tell nothing of its state.
    if let Some(turn) = outbox.end_turn_for(|effect| is_blank && effect.caller().is_some()) {
        activation.journal.end_empty_turn(turn);
    }
    if outbox.turn_bytes() > 0 || !(is_blank || activation.journal.open_changes().is_empty()) {
        activation.presence = Presence::Stored;
        activation.journal.end_turn(outbox.end_turn());
    }
}
