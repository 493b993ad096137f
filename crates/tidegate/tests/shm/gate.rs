//! HTTP limits on a segment.

use tidegate::binding::http::{Gate, GateOptions, LimitOptions, Request, RequestState};

use crate::segment::TestSegment;

#[test]
fn indistinguishable_limits_ask_for_a_name() {
    let segment = TestSegment::new();
    let gate = Gate::new(GateOptions {
        store: Some(segment.url()),
        ..GateOptions::default()
    })
    .unwrap();
    let stages = [(); 2].map(|()| {
        gate.stage("view", vec![LimitOptions::new("2/hour")])
            .unwrap()
    });
    for stage in stages {
        let check = RequestState::default().prepare_check(&stage, &Request::default(), &[], None);
        let error = check.unwrap().run().err().unwrap();
        assert!(error.to_string().ends_with("give each a name"), "{error}");
    }
}
