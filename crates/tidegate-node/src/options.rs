//! Converts arguments and options to the core's types. TypeScript has checked their types.

use std::str::FromStr;
use std::time::Duration;

use napi::bindgen_prelude::Buffer;
use napi::{Either, JsString};
use napi_derive::napi;
use tidegate::binding::encode_key_parts;
use tidegate::binding::validate::{self, Unit};
use tidegate::{Micros, Rate, Result, Rule, parse_duration};

use crate::context::Addon;
use crate::raw::{Handle, NewHandle, Wtf8};

pub const UNIT: Unit = Unit::Milliseconds;

#[inline]
pub fn convert_now(now: Option<f64>) -> Result<Option<Micros>> {
    now.map(|now| validate::now(now, UNIT)).transpose()
}

#[inline]
pub fn convert_count(name: &str, count: Option<f64>) -> Result<Option<u64>> {
    count.map(|count| validate::count(name, count)).transpose()
}

/// Accepts milliseconds, or text such as `"15m"`.
fn convert_duration(name: &str, duration: Either<f64, String>) -> Result<Duration> {
    match duration {
        Either::A(milliseconds) => validate::duration(name, milliseconds, UNIT),
        Either::B(text) => parse_duration(&text),
    }
}

pub fn convert_ban(ban: Option<Either<f64, String>>) -> Result<Option<Duration>> {
    ban.map(|ban| convert_duration("ban", ban)).transpose()
}

/// Accepts bytes, or text such as `"256MiB"`.
pub fn convert_max_memory(size: Option<Either<f64, String>>) -> Result<Option<u64>> {
    let convert = |size: Either<f64, String>| match size {
        Either::A(bytes) => validate::count("maxMemory", bytes),
        Either::B(text) => validate::parse_max_memory(&text),
    };
    size.map(convert).transpose()
}

pub fn convert_timeout(timeout_ms: Option<f64>) -> Result<Option<Duration>> {
    let convert = |timeout_ms| validate::duration("timeoutMs", timeout_ms, UNIT);
    timeout_ms.map(convert).transpose()
}

pub fn parse_option<T: FromStr<Err = tidegate::Error>>(text: Option<String>) -> Result<Option<T>> {
    text.map(|text| text.parse()).transpose()
}

/// Encodes an unpaired surrogate as three bytes, as Python's `surrogatepass` does.
#[cold]
pub fn encode_wtf8(string: JsString) -> napi::Result<Vec<u8>> {
    let (length, units) = (string.utf16_len()?, string.into_utf16()?);
    let mut bytes = Vec::new();
    for decoded in char::decode_utf16(units.as_slice()[..length].iter().copied()) {
        match decoded.map_err(|error| error.unpaired_surrogate()) {
            Ok(character) => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            Err(surrogate) => bytes.extend([
                0xE0 | (surrogate >> 12) as u8,
                0x80 | (surrogate >> 6) as u8 & 0x3F,
                0x80 | surrogate as u8 & 0x3F,
            ]),
        }
    }
    Ok(bytes)
}

#[napi(catch_unwind)]
pub fn parse_rule(addon: Handle<Addon>, text: String) -> napi::Result<NewHandle<Rule>> {
    addon.run(|context| Ok(NewHandle::new(context, text.parse()?, 0)))
}

/// The canonical text of `rule`.
#[napi(catch_unwind)]
pub fn format_rule(rule: Handle<Rule>) -> String {
    rule.to_string()
}

/// The key for an array of keys.
#[napi(catch_unwind)]
pub fn join_keys(parts: Vec<Option<Wtf8>>) -> Buffer {
    encode_key_parts(parts.into_iter().map(|part| part.map(|part| part.0))).into()
}

#[napi]
pub enum Algorithm {
    FixedWindow,
    SlidingLog,
    SlidingCounter,
    TokenBucket,
    LeakyBucket,
}

/// Builds a rule from a limit and a window, or for a bucket from a capacity and a rate.
#[napi(catch_unwind)]
pub fn build_rule(
    addon: Handle<Addon>,
    algorithm: Algorithm,
    count: f64,
    window_or_rate: Either<f64, String>,
) -> napi::Result<NewHandle<Rule>> {
    let limit = || validate::count("limit", count);
    let capacity = || validate::count("capacity", count);
    let window = || convert_duration("window", window_or_rate.clone());
    let rate = || match &window_or_rate {
        Either::A(per_second) => Rate::per_second(*per_second),
        Either::B(text) => text.parse(),
    };
    addon.run(|context| {
        let rule = match algorithm {
            Algorithm::FixedWindow => Rule::fixed_window(limit()?, window()?),
            Algorithm::SlidingLog => Rule::sliding_log(limit()?, window()?),
            Algorithm::SlidingCounter => Rule::sliding_counter(limit()?, window()?),
            Algorithm::TokenBucket => Rule::token_bucket(capacity()?, rate()?),
            Algorithm::LeakyBucket => Rule::leaky_bucket(capacity()?, rate()?),
        };
        Ok(NewHandle::new(context, rule?, 0))
    })
}
