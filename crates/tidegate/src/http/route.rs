//! Which requests a limit covers.

use std::cell::OnceCell;

use super::errors::invalid_option;
use super::network::split_items;
use super::path::PathPattern;
use super::path_variants::PathVariants;
use super::request::Request;
use crate::Error;

/// A misspelt method would match nothing and so turn its limit off: only these are accepted.
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE QUERY ACL BIND \
    CHECKOUT COPY LINK LOCK M-SEARCH MERGE MKACTIVITY MKCALENDAR MKCOL MOVE NOTIFY PROPFIND \
    PROPPATCH PURGE REBIND REPORT SEARCH SOURCE SUBSCRIBE UNBIND UNLINK UNLOCK UNSUBSCRIBE";

/// A request that is being compared with routes.
pub(super) struct Target<'a> {
    request: &'a Request<'a>,
    variants: OnceCell<PathVariants<'a>>,
}

impl<'a> Target<'a> {
    pub(super) fn new(request: &'a Request<'a>) -> Self {
        Self {
            request,
            variants: OnceCell::new(),
        }
    }
}

/// A limit's paths and methods. An empty list covers all.
#[derive(Clone, Debug)]
pub(super) struct Route {
    paths: Vec<PathPattern>,
    methods: Vec<&'static str>,
}

impl Route {
    pub(super) fn parse(paths: &[String], methods: &[String]) -> Result<Self, Error> {
        let mut methods = split_items(methods)
            .flat_map(str::split_whitespace)
            .map(parse_method)
            .collect::<Result<Vec<_>, _>>()?;
        if methods.contains(&"GET") {
            methods.push("HEAD");
        }
        methods.sort_unstable();
        methods.dedup();
        let paths = paths.iter().map(|path| PathPattern::parse(path));
        Ok(Self {
            paths: paths.collect::<Result<_, _>>()?,
            methods,
        })
    }

    pub(super) fn methods(&self) -> &[&'static str] {
        &self.methods
    }

    pub(super) fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    pub(super) fn covers(&self, target: &Target) -> bool {
        let Request {
            method,
            mount,
            path,
            ..
        } = *target.request;
        let get_variants = || {
            target
                .variants
                .get_or_init(|| PathVariants::new(mount, path))
        };
        let is_method = |known: &&str| known.eq_ignore_ascii_case(method);
        (self.methods.is_empty() || self.methods.iter().any(is_method))
            && (self.paths.is_empty() || self.paths.iter().any(|path| path.matches(get_variants())))
    }

    /// Whether some request is certainly covered by both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        fn intersects<T>(ours: &[T], theirs: &[T], same: impl Fn(&T, &T) -> bool) -> bool {
            ours.is_empty()
                || theirs.is_empty()
                || ours.iter().any(|a| theirs.iter().any(|b| same(a, b)))
        }
        intersects(&self.methods, &other.methods, PartialEq::eq)
            && intersects(&self.paths, &other.paths, PathPattern::overlaps)
    }
}

fn parse_method(text: &str) -> Result<&'static str, Error> {
    let mut known = METHODS.split_whitespace();
    known
        .find(|method| method.eq_ignore_ascii_case(text))
        .ok_or_else(|| {
            invalid_option(format!(
                "invalid method {text:?}: it is not an HTTP method; write one such as \"GET\" or \
                 \"POST\", or leave methods out to cover all"
            ))
        })
}
