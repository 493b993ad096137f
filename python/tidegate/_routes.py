"""Limits that are declared on routes, before or after the application that they serve exists."""

import functools
import itertools
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from inspect import CO_NEWLOCALS
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from tidegate._gate import AppGate
from tidegate._limit import Limit
from tidegate._native import Stage
from tidegate._scopes import Scope, find_caller, format_call_site, format_function_name, iter_stack

# Without it, two concurrent first requests would each add a limit, which would get two budgets.
_stages_lock = threading.RLock()


class RouteLimit:
    """The result of one call of `limit`: one budget, however many routes it is put on."""

    def __init__(self, limit: Limit, registry: "Registry", app_count: int) -> None:
        self.limit, self.registry = limit, registry
        self.stages: WeakKeyDictionary[AppGate, Stage] = WeakKeyDictionary()
        caller = find_caller()
        self.call_site = format_call_site(caller)
        self.declaring_function = format_function_name(caller)
        is_in_function = bool(caller.f_code.co_flags & CO_NEWLOCALS)
        # A limit declared in a function may come from an app factory, and then belongs to one app.
        self.app_number = app_count if is_in_function else None
        # It may also come from a view, unless the function runs as part of an import.
        self.may_repeat = is_in_function and not any(
            frame.f_code.co_name == "_find_and_load" for frame in iter_stack(caller)
        )
        self.is_registered = False
        # For each name of what it decorates, whether that name identifies one function or class.
        self.view_names: dict[str | None, bool] = {}

    def mark(self, function: Any) -> None:
        """Makes `iter_marked_limits` find it on `function`, and on whatever `wraps` that."""
        setattr(function, f"_tidegate_limit_{id(self)}", self)

    def create_scope(self, routes: set[str]) -> Scope:
        """Its view's name if that is unique, else its only route, else where it was declared."""
        view_name = next(iter(self.view_names)) if len(self.view_names) == 1 else None
        if view_name and self.view_names[view_name]:
            return Scope(view_name)
        if len(routes) == 1:
            return Scope(" ".join(filter(None, [view_name, *routes])))
        return Scope(view_name or self.declaring_function, is_complete=False)

    def create_repeated_scope(self) -> Scope:
        name = " ".join([self.declaring_function, *sorted(filter(None, self.view_names))])
        return Scope(name, call_site=self.call_site)


class RoutedGate(AppGate):
    """The gate of an application whose routes can have limits of their own."""

    # The registry's version when it last added its limits; `None` before it first has.
    registry_version: int | None = None

    def iter_route_limits(self) -> Iterator[tuple[str, RouteLimit]]:
        """Each route of the application, with each limit on it."""
        raise NotImplementedError


class Registry:
    """Adds a gate's route limits to each of its applications.

    A limit with no name is added once the routes are known, before the first request, so its
    stored name never depends on the order of requests. References are weak, as app factories
    create many applications.
    """

    def __init__(self) -> None:
        self._app_numbers: WeakKeyDictionary[RoutedGate, int] = WeakKeyDictionary()
        self._app_count = 0
        self._limits: WeakValueDictionary[int, RouteLimit] = WeakValueDictionary()
        self._versions = itertools.count(1)
        self.version = 0
        self._precedes_its_app: dict[str, bool] = {}
        # The limits that existed before an application's first request, and so are not a view's.
        self._startup_limits: WeakSet[RouteLimit] = WeakSet()
        self._repeated_call_sites: set[str] = set()

    def declare(self, limit: Limit) -> RouteLimit:
        return RouteLimit(limit, self, self._app_count)

    def register(self, limit: RouteLimit) -> None:
        """Registers `limit`, once. One that has a name is added to its applications at once."""
        if limit.is_registered or limit.call_site in self._repeated_call_sites:
            return
        limit.is_registered = True
        if limit.app_number is not None:
            # A factory's first run shows whether it declares limits before `init_app` or after.
            limit.app_number += self._precedes_its_app.setdefault(
                limit.call_site, not limit.app_number
            )
        self.version = next(self._versions)
        self._limits[self.version] = limit
        if limit.limit.name is not None:
            for app_gate, app_number in list(self._app_numbers.items()):
                if limit.app_number in (None, app_number):
                    self._add_stage(limit, app_gate, limit.create_scope(set()))

    def add_app_gate(self, app_gate: RoutedGate) -> None:
        self._app_count = self._app_numbers[app_gate] = self._app_count + 1
        for limit in list(self._limits.values()):
            if limit.limit.name is not None and limit.app_number in (None, self._app_count):
                self._add_stage(limit, app_gate, limit.create_scope(set()))

    def add_limits(self, app_gate: RoutedGate) -> RoutedGate:
        """Adds the limits registered since the last call, in time linear in the routes."""
        if app_gate.registry_version == self.version:
            return app_gate
        # Outside the lock, as it may import the application's views.
        routes: dict[RouteLimit, set[str]] = defaultdict(set)
        for route, limit in app_gate.iter_route_limits():
            if limit.registry is self:
                routes[limit].add(route)
        with _stages_lock:
            version, limits = self.version, list(self._limits.values())
            if not app_gate.core.has_served:
                self._startup_limits.update(limits)
            for limit in self.select_own_limits(limits, app_gate):
                if limit.limit.name is not None or any(limit.view_names.values()):
                    routes.setdefault(limit, set())
            for limit, scope in _assign_scopes(routes):
                self._add_stage(limit, app_gate, scope)
            app_gate.registry_version = version
        return app_gate

    def get_stage(self, limit: RouteLimit, app_gate: RoutedGate) -> Stage:
        """The stage of `limit` in `app_gate`, which the first call adds if it is on no route."""
        if (stage := limit.stages.get(app_gate)) is not None:
            return stage
        if limit.call_site not in self._repeated_call_sites:
            self.add_limits(app_gate)
        if app_gate not in limit.stages and limit.may_repeat and limit not in self._startup_limits:
            self._repeated_call_sites.add(limit.call_site)
            return self._add_stage(limit, app_gate, limit.create_repeated_scope())
        return self._add_stage(limit, app_gate, limit.create_scope(set()))

    def select_own_limits(
        self, limits: Iterable[RouteLimit], app_gate: RoutedGate
    ) -> list[RouteLimit]:
        """`limits` without those that a factory declared for other applications."""
        app_number = self._app_numbers.get(app_gate, 0)
        declarations = {limit: (limit.call_site, *limit.view_names) for limit in limits}
        app_numbers = defaultdict(set)
        for limit, declaration in declarations.items():
            app_numbers[declaration].add(limit.app_number or 0)

        def belongs_to_app(limit: RouteLimit) -> bool:
            declared_for, candidates = limit.app_number or 0, app_numbers[declarations[limit]]
            expected = app_number if app_number in candidates else max(candidates)
            return declared_for == expected or declared_for > self._app_count

        return list(filter(belongs_to_app, declarations))

    def _add_stage(self, limit: RouteLimit, app_gate: RoutedGate, scope: Scope) -> Stage:
        if limit.limit.name is not None and limit.may_repeat and app_gate.core.has_served:
            scope = limit.create_repeated_scope()
        with _stages_lock:
            if app_gate not in limit.stages:
                limit.stages[app_gate] = app_gate.add_stage(scope, limit.limit)
        return limit.stages[app_gate]


def _assign_scopes(routes: dict[RouteLimit, set[str]]) -> Iterator[tuple[RouteLimit, Scope]]:
    """Each limit's scope. Limits on different routes whose scopes collide also get a route."""
    neighbors = defaultdict(list)
    for limit, limit_routes in routes.items():
        scope, rule = limit.create_scope(limit_routes), limit.limit.rule
        stored_rule = rule if isinstance(rule, str) and not scope.is_complete else None
        neighbors[scope, stored_rule].append(limit)
    for (scope, _), limits in neighbors.items():
        is_ambiguous = len({frozenset(routes[limit]) for limit in limits}) > 1
        for limit in limits:
            if is_ambiguous and routes[limit]:
                yield limit, scope._replace(name=f"{scope.name} {min(routes[limit])}")
            else:
                yield limit, scope


def iter_marked_limits(function: Any) -> Iterator[RouteLimit]:
    attributes = getattr(function, "__dict__", {})
    return (value for value in list(attributes.values()) if type(value) is RouteLimit)


def iter_wrapped(view: Any) -> Iterator[Any]:
    """`view`, then each function in its `__wrapped__` chain."""
    while view is not None:
        yield view
        view = getattr(view, "__wrapped__", None)


def get_view_name(view: Any) -> str:
    """A view's name, which is the same in every worker."""
    return ".".join(_split_view_name(view))


def record_view(limit: RouteLimit, view: Any) -> None:
    """Records that `limit` decorates `view`.

    The name identifies the view only if the decorator is part of a definition outside any function.
    A local function has as many instances as calls, and one that exists already may be wrapped
    once for each of several routes.
    """
    module_name, qualified_name = _split_view_name(view)
    bound = functools.reduce(
        lambda parent, name: getattr(parent, "__dict__", {}).get(name),
        qualified_name.split("."),
        sys.modules.get(module_name),
    )
    layers = (getattr(view, "view_class", None), *iter_wrapped(view))
    exists_already = bound is not None and any(bound is layer for layer in layers)
    limit.view_names[get_view_name(view)] = "<" not in qualified_name and not exists_already


def _split_view_name(view: Any) -> tuple[str, str]:
    named = getattr(view, "view_class", view)
    name = getattr(named, "__name__", type(named).__name__)
    qualified = getattr(named, "__qualname__", name)
    # Flask's `as_view` renames its function but leaves the qualified name.
    return str(named.__module__), qualified if qualified.endswith(name) else name
