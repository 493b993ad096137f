use std::time::Duration;

use tidegate::{Call, Limiter};
use tokio::time::{Instant, timeout};

use crate::{rule, seconds};

fn on_tokios_clock(text: &str) -> Limiter {
    let start = Instant::now();
    Limiter::builder(rule(text))
        .clock(move || start.elapsed())
        .build()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn tasks_are_admitted_in_order_at_the_rules_pace() {
    let (limiter, start) = (on_tokios_clock("1/10s"), Instant::now());
    let admitted_at = || async {
        let decision = limiter
            .acquire_async("key", Call::new(), Some(seconds(25)))
            .await;
        decision.is_allowed().then(|| start.elapsed().as_secs())
    };
    let times = tokio::join!(biased; admitted_at(), admitted_at(), admitted_at(), admitted_at());
    assert_eq!(times, (Some(0), Some(10), Some(20), None));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_future_spends_nothing() {
    let limiter = on_tokios_clock("1/minute queue 5");
    assert!(limiter.hit("key").is_allowed());
    assert!(
        timeout(
            Duration::from_millis(1),
            limiter.acquire_async("key", Call::new(), None)
        )
        .await
        .is_err()
    );
    assert_eq!(limiter.peek("key").remaining(), 4);
}
