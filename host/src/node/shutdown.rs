//! The graceful stop. Each step gets at most half of the time that is left, so an actor that never
//! finishes cannot take the `stop` of all the others from them.

use std::cmp::Reverse;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Node;
use crate::actor::address::Address;
use crate::actor::failure::Reason;
use crate::actor::mailbox::Activity;

const POLL: Duration = Duration::from_millis(1);

/// Set by the first request. It has the fault, if that is why the node stops.
pub type StopRequest = OnceLock<Option<String>>;

impl Node {
    pub fn request_stop(&self, fault: Option<String>) {
        _ = self.stop_request.set(fault);
    }

    pub fn is_stop_requested(&self) -> bool {
        self.stop_request.get().is_some()
    }

    pub fn await_stop_request(&self) -> anyhow::Result<()> {
        self.stop_request.wait().clone().map_or(Ok(()), |fault| Err(anyhow::Error::msg(fault)))
    }

    /// Returns once the process may end.
    pub fn shut_down(&self) {
        let (began, timeout) = (Instant::now(), Duration::from_nanos(self.settings.stop_timeout.0));
        let half_of_the_rest = || timeout.saturating_sub(began.elapsed()) / 2;
        self.net.stop_listening(self);
        wait_until(half_of_the_rest(), || self.is_drained());
        self.stopping.store(true, Relaxed);
        for address in self.actors_with_stop() {
            if self.await_death(address, half_of_the_rest(), || self.ask_to_stop(address)).is_err() {
                self.doom(address, Reason::Stopped.because("cut off at the node's `stop_timeout`"));
            }
        }
        self.net.close_all(self);
        wait_until(timeout.saturating_sub(began.elapsed()), || self.net.count() == 0);
        self.log.flush();
    }

    /// Whether no actor has mail or runs. A message that moves during the look shows in the count.
    fn is_drained(&self) -> bool {
        let delivered = || self.delivered.iter().map(|meter| meter.get()).sum::<u64>();
        let before = delivered();
        self.directory.slots().all(|slot| slot.mailbox.inspect().is_none_or(|seen| seen == (0, Activity::Idle)))
            && delivered() == before
    }

    /// The last to be spawned comes first, so children come before their parents.
    fn actors_with_stop(&self) -> impl Iterator<Item = Address> {
        let with_stop = self.directory.slots().filter_map(|slot| {
            let ties = slot.ties.lock();
            ties.as_ref()
                .filter(|ties| ties.role.blueprint.module.has_stop())
                .map(|ties| (Reverse(ties.serial), ties.address))
        });
        let mut actors: Vec<_> = with_stop.collect();
        actors.sort_unstable();
        actors.into_iter().map(|(_, address)| address)
    }
}

fn wait_until(timeout: Duration, done: impl Fn() -> bool) {
    let began = Instant::now();
    while !done() && began.elapsed() < timeout {
        std::thread::sleep(POLL);
    }
}
