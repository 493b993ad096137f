//! Path patterns and request paths. The fields are a limit's `path`, a mount prefix and a path.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tidegate::binding::http::{Gate, GateOptions, LimitOptions, Request};
use tidegate_fuzz::fields;

/// `None` if the pattern is refused.
fn covers(pattern: &str, mount: &str, path: &str) -> Option<bool> {
    let options = GateOptions {
        store: Some("memory://".into()),
        ..GateOptions::default()
    };
    let limit = LimitOptions {
        paths: vec![pattern.into()],
        ..LimitOptions::new("1/s")
    };
    let stage = Gate::new(options).unwrap().stage("app", vec![limit]).ok()?;
    let request = Request {
        method: "GET",
        path,
        mount,
        ..Request::default()
    };
    Some(stage.match_limits(&request).count() == 1)
}

fuzz_target!(|input: &[u8]| {
    let [pattern, mount, path] = fields(input);
    let is_covered = covers(&pattern, &mount, &path);
    if is_covered == Some(true) && mount.is_empty() {
        let capitals = path.to_ascii_uppercase();
        assert_eq!(covers(&pattern, "", &capitals), Some(true));
    }

    // No tail and no query takes a request out from under its limit.
    assert_eq!(
        covers("/api/*", &mount, &format!("/api/{path}")),
        Some(true)
    );
    assert_eq!(
        covers("/login", &mount, &format!("/login?{path}")),
        Some(true)
    );
});
