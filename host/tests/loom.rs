//! The mailbox and the workers' sleep under every order of their steps. These are the files that ship,
//! compiled against loom's primitives.

#![allow(dead_code, unused_imports)]

#[path = "../src/actor"]
mod actor {
    pub mod address;
    pub mod budget;
    pub mod envelope;
    pub mod failure;
    pub mod mailbox;
    mod queue;
    pub mod scope;
    pub mod table;
}

#[path = "../src/stored.rs"]
mod stored;

#[path = "../src/scheduler/sleep.rs"]
mod sleep;

/// Loom's types, in the shape of `parking_lot`'s.
mod sync {
    use std::ops::{Deref, DerefMut};

    pub use loom::sync::atomic::{AtomicUsize, Ordering, fence};

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);
    pub struct Guard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);
    #[derive(Default)]
    pub struct Condvar(loom::sync::Condvar);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> Guard<'_, T> {
            Guard(self.0.lock().ok())
        }
    }

    impl<T> Deref for Guard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.as_ref().unwrap()
        }
    }

    impl<T> DerefMut for Guard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.0.as_mut().unwrap()
        }
    }

    impl Condvar {
        pub fn wait<T>(&self, guard: &mut Guard<'_, T>) {
            guard.0 = self.0.wait(guard.0.take().unwrap()).ok();
        }

        pub fn notify_one(&self) {
            self.0.notify_one();
        }
    }
}

use std::sync::Arc;

use actor::address::Address;
use actor::budget::Budget;
use actor::envelope::{Envelope, Kind};
use actor::mailbox::{Bounds, Mailbox, Woken, Work};
use loom::thread;
use sleep::Sleep;
use sync::{AtomicUsize, Ordering::Relaxed};

const ME: Address = Address(1);

/// The ids that the actor has handled.
type Token = Vec<u64>;

fn open_mailbox() -> Arc<Mailbox<Token>> {
    let mailbox = Arc::new(Mailbox::default());
    mailbox.open(ME, Bounds { count: 10, bytes: 1000, message_size: 0 }, &Budget::new("test", 0, None));
    mailbox
}

/// Takes turns of one envelope, for as long as this thread has the token. The actor holds its mail
/// until it has had the envelope `release`.
fn run(mailbox: &Mailbox<Token>, mut woken: Woken<Token>, release: Option<u64>) {
    let holds = |handled: &Token| release.is_some_and(|id| !handled.contains(&id));
    while let Some(mut handled) = woken.0 {
        if let Some((Work::Envelope(envelope), _)) = mailbox.next(holds(&handled), &mut Vec::new()) {
            handled.push(envelope.id);
        }
        let holding = holds(&handled);
        woken = mailbox.park(handled, holding);
    }
}

/// Runs an actor while each list of envelopes is posted from a thread, and returns what it handled.
fn race(senders: [&'static [(Kind, u64)]; 2], release: Option<u64>) -> Token {
    let mailbox = open_mailbox();
    let threads = senders.map(|envelopes| {
        let mailbox = mailbox.clone();
        thread::spawn(move || {
            for &(kind, id) in envelopes {
                run(&mailbox, mailbox.post(ME, Envelope::empty(kind, ME, id)).unwrap(), release);
            }
        })
    });
    run(&mailbox, Woken(Some(Vec::new())), release);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    mailbox.signal(ME, 0).unwrap().0.expect("the actor is idle")
}

#[test]
fn mail_that_races_with_the_end_of_a_turn_is_handled_once_and_in_order() {
    loom::model(|| {
        let handled = race([&[(Kind::Message, 1), (Kind::Message, 2)], &[(Kind::Message, 3)]], None);
        assert!(matches!(handled[..], [1, 2, 3] | [1, 3, 2] | [3, 1, 2]), "{handled:?}");
    });
}

#[test]
fn held_mail_is_handled_once_the_reply_has_come() {
    loom::model(|| {
        assert_eq!(race([&[(Kind::Message, 1), (Kind::Request, 2)], &[(Kind::Reply, 3)]], Some(3)), [3, 1, 2])
    });
}

#[test]
fn mail_that_races_with_hibernation_is_handled() {
    loom::model(|| {
        let mailbox = open_mailbox();
        run(&mailbox, Woken(Some(Vec::new())), None);
        let shared = mailbox.clone();
        let sweeper = thread::spawn(move || {
            shared.take_idle(ME).into_iter().for_each(|token| run(&shared, shared.park(token, false), None));
        });
        run(&mailbox, mailbox.post(ME, Envelope::empty(Kind::Message, ME, 1)).unwrap(), None);
        sweeper.join().unwrap();
        assert_eq!(mailbox.take_idle(ME), Some(vec![1]));
    });
}

#[test]
fn mail_that_races_with_a_death_is_either_refused_or_handed_back() {
    loom::model(|| {
        let mailbox = open_mailbox();
        let shared = mailbox.clone();
        let sender = thread::spawn(move || shared.post(ME, Envelope::empty(Kind::Request, ME, 1)).is_ok());
        let queued = mailbox.close().queued;
        assert_eq!(queued.len(), usize::from(sender.join().unwrap()));
    });
}

/// Loom fails a run in which a thread is blocked for ever.
#[test]
fn no_worker_sleeps_through_a_job() {
    for workers in [1, 2] {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let shared = Arc::new((Sleep::default(), AtomicUsize::new(0)));
            let threads = Vec::from_iter((0..workers).map(|_| {
                let shared = shared.clone();
                thread::spawn(move || {
                    let (sleep, jobs) = &*shared;
                    while jobs.fetch_update(Relaxed, Relaxed, |jobs| jobs.checked_sub(1)).is_err() {
                        sleep.sleep_unless(|| jobs.load(Relaxed) > 0);
                    }
                })
            }));
            for _ in 0..workers {
                shared.1.fetch_add(1, Relaxed);
                shared.0.wake_one();
            }
            threads.into_iter().for_each(|thread| thread.join().unwrap());
            assert_eq!((shared.0.sleepers(), shared.1.load(Relaxed)), (0, 0));
        });
    }
}

#[test]
fn a_worker_that_sleeps_elsewhere_misses_no_job() {
    struct Unpark(thread::Thread);
    impl std::task::Wake for Unpark {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.unpark();
        }
    }
    loom::model(|| {
        let shared = Arc::new((Sleep::default(), AtomicUsize::new(0)));
        let submitter = shared.clone();
        let submitter = thread::spawn(move || {
            for _ in 0..2 {
                submitter.1.fetch_add(1, Relaxed);
                submitter.0.wake_one();
            }
        });
        let ((sleep, jobs), mut done) = (&*shared, 0);
        while done < 2 {
            let waker = std::sync::Arc::new(Unpark(thread::current())).into();
            sleep.sleep_elsewhere_unless(|| jobs.load(Relaxed) > 0, thread::park, waker);
            done += jobs.swap(0, Relaxed);
        }
        submitter.join().unwrap();
        assert_eq!((sleep.sleepers(), done), (0, 2));
    });
}
