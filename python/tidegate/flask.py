"""Rate limiting for Flask."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakSet

import flask
from flask import Blueprint, Flask

from tidegate._flask_gate import Attachment, FlaskGate, attach, find_attachments, get_request
from tidegate._gate import (
    AppGate,
    GateMethods,
    GateOptions,
    materialize_iterators,
)
from tidegate._limit import DecoratorOptions, Function, Limit
from tidegate._routes import (
    Registry,
    RouteLimit,
    iter_wrapped,
    record_view,
)
from tidegate._scopes import Declaration
from tidegate._versions import require_min_version

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Gate"]

require_min_version("flask")

_Target = TypeVar("_Target", bound=Callable[..., Any] | Blueprint)

# The object behind Flask's proxy, which is slow to go through.
_get_app: Callable[[], Flask] = cast(Any, flask.current_app)._get_current_object


class Gate(GateMethods):
    """Limits a Flask application, or with `init_app` each of several, whose counts stay apart.

    A limit's functions get the `request`. A handler finds the decision at `g.rate_limit`.
    """

    def __init__(self, app: Flask | None = None, **options: Unpack[GateOptions]) -> None:
        self._options: GateOptions = materialize_iterators(options)
        self._declaration = Declaration()
        self._registry = Registry()
        self._exempt: WeakSet[Any] = WeakSet()
        self._latest: FlaskGate | None = None
        flask.request_started.connect(self._require_init_app)
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask, **options: Unpack[GateOptions]) -> None:
        """Limits `app`. `options` override those of the constructor."""
        app_gates = app.extensions.setdefault("tidegate", {})
        if self in app_gates:
            raise RuntimeError("this gate limits this app already; call init_app once for each app")
        merged: GateOptions = {**self._options, **options}
        app_gate = FlaskGate(app, merged, self._declaration, self._registry, self._exempt)
        self._registry.add_app_gate(app_gate)
        app_gate.install()
        flask.request_started.disconnect(self._require_init_app)
        app_gates[self] = self._latest = app_gate

    def limit(
        self, rule: str | Function[str | None], **options: Unpack[DecoratorOptions]
    ) -> Callable[[_Target], _Target]:
        """Adds a limit to a view, a view class, one of its methods, or a blueprint.

        It takes the options of `Limit`, and is one budget over all that it decorates.
        """
        limit = self._registry.declare(Limit(rule, **options))

        def decorate(target: Any) -> Any:
            if isinstance(target, Blueprint):
                limit.view_names[f"blueprint {target.import_name} {target.name}"] = True
            else:
                record_view(limit, target)
            self._registry.register(limit)
            if isinstance(target, Blueprint | type):
                attach(target, Attachment(limit, None))
                return target
            wrapper = self._wrap(target, limit)
            # Inside a view there is no route to attach to, and the attachments would accumulate.
            if not (limit.may_repeat and flask.has_request_context() and "rate_limit" in flask.g):
                for function in iter_wrapped(target):
                    attach(function, Attachment(limit, wrapper))
            return wrapper

        return decorate

    def exempt(self, target: _Target) -> _Target:
        """Exempts a view, a view class or its method, or a blueprint from the gate's `limits`."""
        self._exempt.update(iter_wrapped(target))
        return target

    def _wrap(self, view: Callable[..., Any], limit: RouteLimit) -> Callable[..., Any]:
        def limited(*args: Any, **kwargs: Any) -> Any:
            app_gate = self._get_app_gate(_get_app())
            decision, stage = app_gate.enforce_limit(limit, get_request())
            try:
                return view(*args, **kwargs)
            finally:
                decision._commit_stage(stage)

        async def limited_async(*args: Any, **kwargs: Any) -> Any:
            app_gate = self._get_app_gate(_get_app())
            # Off this loop's thread, where an async key function or error handler could not be run.
            decision, stage = await asyncio.to_thread(app_gate.enforce_limit, limit, get_request())
            try:
                return await view(*args, **kwargs)
            finally:
                decision._commit_stage(stage)

        wrapper = functools.wraps(view)(limited_async if iscoroutinefunction(view) else limited)
        limit.mark(wrapper)
        return wrapper

    def _require_init_app(self, app: Flask, **_: object) -> None:
        """Until the gate has an app, nothing else would notice a limit that has no wrapper."""
        if find_attachments(self._registry, app, get_request().endpoint):
            self._get_app_gate(app)

    def _get_app_gate(self, app: Flask) -> FlaskGate:
        app_gate: FlaskGate | None = app.extensions.get("tidegate", {}).get(self)
        if app_gate is None:
            raise RuntimeError(f"this gate does not limit {app!r}; call gate.init_app(app) first")
        return app_gate

    def _get_current(self) -> AppGate:
        """The current application's, or outside any, the one that was set up last."""
        if flask.has_app_context():
            return self._registry.add_limits(self._get_app_gate(_get_app()))
        if self._latest is None:
            raise RuntimeError("this gate has no app yet; call gate.init_app(app) first")
        return self._registry.add_limits(self._latest)
