//! What an adapter reports about where limits were declared.

/// Where a list of limits was declared. Text converts to a [`ScopeKind::Complete`] scope that is
/// not app-wide.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope<'a> {
    /// A route, a mount pattern or a view's name. It is part of the stored name of each limit that
    /// has no `name`, so it must not contain a line number or an ordinal.
    pub name: &'a str,
    /// How much the adapter knows about the scope.
    pub kind: ScopeKind<'a>,
    /// Whether these are the limits over the whole app. Those that count by address stay charged
    /// when a later stage denies the request.
    pub is_app_wide: bool,
}

/// How much an adapter knows about a [`Scope`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ScopeKind<'a> {
    /// Every worker adds the same limits to this scope before any of them is used. A stored name
    /// has only as much of the rule as distinguishes it from the scope's other limits.
    #[default]
    Complete,
    /// Workers may add different limits to this scope, as when the route is unknown. A stored name
    /// has the whole rule.
    Partial,
    /// `Partial`, for a declaration that is evaluated many times, such as once for each request.
    /// Equal lists from one `call_site` are the same limits.
    Repeated {
        /// Identifies the declaration in this process. It is never stored.
        call_site: &'a str,
    },
    /// The scope is not known yet, and the list will be added again. Limits with no `name` are
    /// validated, but not registered.
    Provisional,
}

impl<'a, Text: AsRef<str> + ?Sized> From<&'a Text> for Scope<'a> {
    fn from(name: &'a Text) -> Self {
        Self {
            name: name.as_ref(),
            ..Self::default()
        }
    }
}
