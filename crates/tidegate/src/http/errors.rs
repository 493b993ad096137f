//! Errors that several HTTP modules return.

use crate::error::{Error, ErrorCode, quoted};
use crate::rule::Rule;

pub(super) fn invalid_option(message: String) -> Error {
    Error::invalid(ErrorCode::InvalidOption, message)
}

pub(super) fn unknown_limit(name: &str) -> Error {
    let message = format!("no limit is named {}; give a limit that name", quoted(name));
    Error::invalid(ErrorCode::UnknownLimit, message)
}

pub(super) fn conflicting_queues(first: &Rule, second: &Rule) -> Error {
    let message = format!(
        "the limits \"{first}\" and \"{second}\" cover the same request, which can wait in only \
         one queue; write \"burst\" for one of them"
    );
    Error::invalid(ErrorCode::InvalidRule, message)
}
