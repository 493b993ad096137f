//! Rule text and durations. The input is text, then a zero byte, then calls to make on the rule.
#![no_main]

use libfuzzer_sys::arbitrary::{Arbitrary, Unstructured};
use libfuzzer_sys::fuzz_target;
use tidegate::{Limiter, Rate, Rule, parse_duration};
use tidegate_fuzz::Caller;

fuzz_target!(|input: &[u8]| {
    let end = input.iter().position(|&byte| byte == 0);
    let (text, calls) = input.split_at(end.unwrap_or(input.len()));
    let text = String::from_utf8_lossy(text);
    let _ = (parse_duration(&text), text.parse::<Rate>());
    let Ok(rule) = text.parse::<Rule>() else {
        return;
    };
    assert_eq!(rule.to_string().parse(), Ok(rule.clone()), "{text:?}");

    let calls = Unstructured::new(calls.get(1..).unwrap_or_default());
    let steps = Vec::arbitrary_take_rest(calls).unwrap_or_default();
    Caller::new(Limiter::new(rule).into(), 2).make(&steps);
});
