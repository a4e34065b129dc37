//! Pauses between the attempts of a watch that fails.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{Stream, StreamExt, stream};
use kube::runtime::watcher::{self, Event};

/// For one client. A fleet needs longer ones.
pub const SHORT_PAUSES: ExponentialBuilder = pauses(Duration::from_millis(800), Duration::from_secs(3));

/// They double from `first` to `longest`, and each is up to twice as long at random.
pub const fn pauses(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter().without_max_times()
}

/// kube's own backoff starts over at every event, and `Init` comes before each list that fails too.
pub fn with_pauses<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    pauses: ExponentialBuilder,
) -> impl Stream<Item = watcher::Result<Event<K>>> {
    stream::unfold(
        (Box::pin(events), pauses.build(), None),
        move |(mut events, mut left, pause)| async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
            let event = events.next().await?;
            if event.as_ref().is_ok_and(|event| !matches!(event, Event::Init)) {
                left = pauses.build();
            }
            let pause = if event.is_err() { left.next() } else { None };
            Some((event, (events, left, pause)))
        },
    )
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_list_that_succeeds_starts_the_pauses_over() {
        let failed = || [Ok(Event::<()>::Init), Err(watcher::Error::NoResourceVersion)];
        let listed = [Ok(Event::Init), Ok(Event::InitDone)];
        let events =
            stream::iter([failed(), failed(), failed(), listed, failed(), failed()]).flat_map(stream::iter);
        let (doubling, began) =
            (ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)), Instant::now());
        let times: Vec<_> = with_pauses(events, doubling).map(|_| began.elapsed().as_secs()).collect().await;
        assert_eq!(times, [0, 0, 1, 1, 3, 3, 7, 7, 7, 7, 8, 8]);
    }
}
