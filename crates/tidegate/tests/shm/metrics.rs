//! Series of limits that have the same name.

use crate::segment::TestSegment;
use crate::support::{allows, at};

#[test]
fn each_segments_counters_are_added_once() {
    let (one, other) = (TestSegment::new(), TestSegment::new());
    let limiters = [&one, &one, &other, &other].map(|segment| segment.limiter("twins", "9/hour"));
    assert!(limiters.iter().all(|limiter| allows(limiter, "key", at(0))));
    limiters[3].close();
    let (series, metrics) = (
        "tidegate_allowed_total{limit=\"twins\",store=\"shm\"} 4\n",
        tidegate::metrics(),
    );
    assert!(metrics.contains(series), "{metrics}");
}
