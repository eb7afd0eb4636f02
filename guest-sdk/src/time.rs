//! Clocks and timers. `std::time::Instant::now` panics in a guest: use [`Instant`] from here.
//!
//! Timers have a tick of 1 ms and never fire early. Dropping one cancels it. An actor that passes its
//! `timers` limit ends, with a reason that says so.

use std::future::poll_fn;
use std::ops::{Add, Sub};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::abi::{self, raw};
use crate::operation::Operation;
use crate::{Error, ErrorKind, Result};

/// A point on a clock that never goes back, the same for all actors of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instant(u64);

impl Instant {
    /// The current instant.
    pub fn now() -> Self {
        Self(raw::monotonic_time())
    }

    /// The time since this instant.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(abi::nanos(duration)))
    }
}

/// The difference is zero if `earlier` is in fact the later instant.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The time of day. This clock can jump.
pub fn wall_clock() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(raw::wall_time())
}

/// The future of [`sleep`].
#[must_use = "nothing waits until this is awaited"]
pub struct Sleep {
    /// The host's timer, until it has fired.
    timer: Option<(Operation, u64)>,
}

/// Ends once `duration` has passed, counted from this call.
pub fn sleep(duration: Duration) -> Sleep {
    let timer = Operation::start_with(|tag| abi::check_id(raw::start_timer(abi::nanos(duration), 0, tag)));
    Sleep { timer: Some(timer.unwrap_or_else(|error| crate::fail(error))) }
}

/// Ends once `deadline` has passed.
pub fn sleep_until(deadline: Instant) -> Sleep {
    sleep(deadline - Instant::now())
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if let Some((operation, _)) = &mut self.timer {
            _ = ready!(Pin::new(operation).poll(context));
            self.timer = None;
        }
        Poll::Ready(())
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some((operation, timer)) = self.timer.take() {
            raw::cancel_timer(timer);
            operation.forget();
        }
    }
}

/// Runs `future` for at most `duration`. After that it is dropped, and the error is
/// [`ErrorKind::TimedOut`].
pub async fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Result<F::Output> {
    let mut future = pin!(future.into_future());
    let mut deadline = sleep(duration);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Ok(output)),
        Poll::Pending => {
            Pin::new(&mut deadline).poll(context).map(|()| Err(Error::new(ErrorKind::TimedOut, "timed out")))
        }
    })
    .await
}

/// The ticks of [`interval`].
pub struct Interval {
    next: Instant,
    period: u64,
}

/// Ticks once each `period`, first after one period. It does not drift, and after a delay it ticks
/// once, not once for each tick that it missed.
pub fn interval(period: Duration) -> Interval {
    Interval { next: Instant::now() + period, period: abi::nanos(period).max(1) }
}

impl Interval {
    /// Waits for the next tick. If this future is dropped, no tick is lost.
    pub async fn tick(&mut self) {
        sleep_until(self.next).await;
        let now = Instant::now().0;
        let late = now.saturating_sub(self.next.0) % self.period;
        self.next = Instant((now - late).saturating_add(self.period));
    }
}
