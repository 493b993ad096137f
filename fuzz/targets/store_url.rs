//! Store URLs. They are only parsed: nothing is opened or connected to.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tidegate::binding::fuzzing::describe_url;

const SECRET: &str = "hunter2hunter2";

fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    if let Ok(shown) = describe_url(&text) {
        assert!(!shown.contains(char::is_control), "{shown:?}");
    }

    let shown = |secret: &str| {
        [
            format!("redis://user:{secret}@{text}"),
            format!("redis://:{secret}{text}@localhost"),
            format!("redis://localhost?password={secret}{text}"),
        ]
        .map(|url| describe_url(&url).unwrap_or_else(|error| error.to_string()))
    };
    // The fuzzer can learn the secret from comparisons, and put it where it is not a password. It
    // then shows under another password too.
    for (with, without) in shown(SECRET).iter().zip(shown("another")) {
        let leaks = with.contains(SECRET) && !without.contains(SECRET);
        assert!(!leaks, "with {text:?}, the password is shown in {with:?}");
    }
});
