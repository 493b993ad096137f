"""Rate limiting for FastAPI."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from fastapi import FastAPI, HTTPException, Request, Response, WebSocket, params
from starlette.middleware import Middleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import HTTPConnection
from starlette.routing import Match

from tidegate._fastapi_routes import (
    find_limits,
    find_mount_path,
    find_mounted_cors,
    is_answered_preflight,
    iter_routes,
    match_routes,
    select_cors,
    walk_routes,
)
from tidegate._gate import ASGI, JSON, AppGate, GateMethods, GateOptions, Raw, materialize_iterators
from tidegate._limit import Function, Key, Limit, LimitOptions
from tidegate._native import RequestDecision, Stage
from tidegate._openapi import create_429_response
from tidegate._routes import Registry, RoutedGate, RouteLimit, iter_wrapped
from tidegate._scopes import Declaration
from tidegate._versions import require_min_version
from tidegate.asgi import App, Message, Receive, Scope, Send, begin_request, send_denial

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Gate", "RateLimitExceeded"]

require_min_version("fastapi")

_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Any])

# These run none of the app's code, and a denial needs their work: its address and CORS headers.
_OUTER_MIDDLEWARE = ("CORSMiddleware", "ProxyHeadersMiddleware")
# In the scope: the results of the dependencies of the limit that is being checked.
_SOLVED = "tidegate.solved"


class RateLimitExceeded(HTTPException):
    """A denial, raised for the app's handler for its status or this class, if there is one."""

    decision: RequestDecision
    """The decision that denied the request."""

    def __init__(self, decision: RequestDecision) -> None:
        super().__init__(decision.status, json.loads(decision.body)["message"])
        self.decision = decision


class _CustomDenial(Exception):
    """Carries the response of `on_denied` out of a dependency, past the handlers for a status."""


class Gate(GateMethods):
    """Limits a FastAPI application, or with `init_app` each of several, whose counts stay apart.

    A limit's functions get the `Request`. A handler finds the decision at
    `request.state.rate_limit`.
    """

    def __init__(self, app: FastAPI | None = None, **options: Unpack[GateOptions]) -> None:
        self._options: GateOptions = materialize_iterators(options)
        self._registry = Registry()
        self._exempt: WeakSet[Any] = WeakSet()
        self._apps: WeakSet[FastAPI] = WeakSet()
        self._latest: _FastAPIGate | None = None
        self._declaration = Declaration()
        self._scope_key = f"tidegate.gate.{id(self)}"
        if app is not None:
            self.init_app(app)

    def init_app(self, app: FastAPI, **options: Unpack[GateOptions]) -> None:
        """Limits `app`. `options` override those of the constructor."""
        if app in self._apps:
            raise RuntimeError("this gate limits this app already; call init_app once for each app")
        if app.middleware_stack is not None:
            raise RuntimeError(
                "this app has started; make its gate before then, not in its lifespan"
            )
        app_gate = _FastAPIGate(self, app, {**self._options, **options})
        self._registry.add_app_gate(app_gate)
        app_gate.install()
        self._apps.add(app)
        self._latest = app_gate

    def limit(
        self,
        rule: str | Function[str | None] | params.Depends,
        *,
        key: str | Function[Key | None] | params.Depends = "ip",
        cost: int | Function[int] | params.Depends = 1,
        **options: Unpack[LimitOptions],
    ) -> Callable[..., Awaitable[RequestDecision]]:
        """A dependency that adds a limit: `dependencies=[Depends(gate.limit("5/minute"))]`.

        It takes the options of `Limit`, where `rule`, `key` and `cost` may also be `Depends(...)`.
        It is one budget over all the routes that depend on it, and its value is the decision.
        """
        args: dict[str, Any] = {"rule": rule, "key": key, "cost": cost}
        dependencies = {
            name: each for name, each in args.items() if isinstance(each, params.Depends)
        }
        args |= {name: functools.partial(_get_solved, name) for name in dependencies}
        limit = self._registry.declare(Limit(**args, **options))
        self._registry.register(limit)

        async def dependency(*, connection: HTTPConnection, **solved: Any) -> RequestDecision:
            scope = connection.scope
            if self._scope_key not in scope:
                raise RuntimeError("this gate does not limit this app; call gate.init_app(app)")
            app_gate: _FastAPIGate = scope[self._scope_key]
            scope[_SOLVED] = solved
            decision = app_gate.core.enter(scope)
            if await app_gate.admit_async(
                self._registry.get_stage(limit, app_gate), ASGI, scope, connection, decision
            ):
                return decision
            # The handlers of the app that has the route, which may be a mounted one.
            handlers, _ = scope["starlette.exception_handlers"]
            handlers.setdefault(RateLimitExceeded, _handle_default_denial)
            handlers.setdefault(_CustomDenial, _handle_custom_denial)
            if isinstance(connection, WebSocket):
                # Older versions of Starlette drop a handler's response to a handshake.
                await app_gate.deny(decision, [], scope, connection._receive, connection._send)
                raise _CustomDenial(None)
            custom = await app_gate.call_on_denied_async(connection, decision)
            raise RateLimitExceeded(decision) if custom is None else _CustomDenial(custom)

        named = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        parameters = [named(name, default=each) for name, each in dependencies.items()]
        signature = inspect.Signature([named("connection", annotation=HTTPConnection), *parameters])
        vars(dependency).update(__signature__=signature, _tidegate_limit=limit)
        # Python starts its error with this name when the dependency is used as a decorator.
        dependency.__qualname__ = "write dependencies=[Depends(gate.limit(...))], as the dependency"
        return dependency

    def exempt(self, endpoint: _Endpoint) -> _Endpoint:
        """Exempts a route's function from the gate's `limits`."""
        if hasattr(endpoint, "routes"):
            raise TypeError("exempt takes a route's function; put @gate.exempt on each route")
        self._exempt.update(iter_wrapped(endpoint))
        return endpoint

    def _get_current(self) -> AppGate:
        """That of the application that was set up last."""
        if self._latest is None:
            raise RuntimeError("this gate has no app yet; call gate.init_app(app) first")
        return self._registry.add_limits(self._latest)


class _FastAPIGate(RoutedGate):
    """One application's gate."""

    def __init__(self, gate: Gate, app: FastAPI, options: GateOptions) -> None:
        super().__init__(options, gate._declaration)
        self._gate, self._app = gate, app
        self._exempt_routes: list[Any] = []
        self.scope_key = gate._scope_key
        self.unrouted_scope_key = f"{gate._scope_key}.unrouted"
        self.late_scope_key = f"{gate._scope_key}.late"
        self.inner_cors: list[Any] = []
        self.has_inner_middleware = self.has_started = False
        self._mount_path: str | None = None

    def install(self) -> None:
        """Finds its position among the middleware at start-up, so the order of set-up is free."""
        app: Any = self._app
        build_middleware_stack, openapi = app.build_middleware_stack, app.openapi

        def build_limited() -> Any:
            self._exempt_routes = list(filter(self._contains_exempt, iter_routes(app)))
            middleware = app.user_middleware
            outer = 0
            while outer < len(middleware) and _is_outer_middleware(middleware[outer].cls):
                outer += 1
            self.inner_cors = select_cors(middleware[outer:])
            self.has_inner_middleware = outer < len(middleware)
            late = [Middleware(_LateMiddleware, app_gate=self)] if self.late else []
            app.user_middleware = [
                *middleware[:outer],
                Middleware(_EarlyMiddleware, app_gate=self),
                *middleware[outer:],
                *late,
            ]
            try:
                return build_middleware_stack()
            finally:
                app.user_middleware = middleware

        app.build_middleware_stack = build_limited
        app.openapi = lambda: self._add_429_responses(openapi())

    def start(self, scope: Scope) -> None:
        """Adds the routes' limits. Only its first request tells an app where it is mounted."""
        self._mount_path = find_mount_path(scope.get("router"), self._app)
        self.registry_version = None
        self._gate._registry.add_limits(self)
        self.has_started = True

    def iter_route_limits(self) -> Iterator[tuple[str, RouteLimit]]:
        if self._mount_path is None:
            return
        for path, route in walk_routes(self._app, self._mount_path):
            for limit in find_limits(route):
                yield " ".join([*sorted(getattr(route, "methods", None) or ()), path]), limit

    def find_route(self, raw: Raw, request: Any) -> str:
        # Routing has changed the scope by the time that a dependency runs.
        routes = match_routes(self._app, raw.get(self.unrouted_scope_key, raw))
        return "".join(getattr(route, "path", "") for route in routes)

    def is_outside_limits(self, scope: Scope) -> bool:
        """Whether the gate's `limits` skip the request: an exempt route's, or a preflight."""
        if self._exempt_routes and self._resolves_to_exempt_route(scope):
            return True
        return scope.get("method") == "OPTIONS" and is_answered_preflight(self._app, scope)

    async def deny(
        self,
        decision: RequestDecision,
        bypassed_cors: list[Any],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """Sends the denial, through a copy of each CORS middleware that it bypasses."""
        connection = _create_connection(scope)
        custom = await self.call_on_denied_async(connection, decision)
        handlers = self._app.exception_handlers
        handler = handlers.get(decision.status) or handlers.get(RateLimitExceeded)
        if custom is None and handler:
            custom = await self.invoke_async(handler, connection, RateLimitExceeded(decision))
        respond: App = functools.partial(send_denial, decision, custom)
        if any(name == b"origin" for name, _ in scope["headers"]):
            for entry in reversed(bypassed_cors + find_mounted_cors(self._app, scope)):
                respond = entry.cls(respond, *entry.args, **entry.kwargs)
        await respond(scope, receive, send)

    async def handle_error(
        self, error: Exception, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Gives `error` to the app's handlers, which run inside all middleware."""

        async def fail(*_: object) -> None:
            raise error

        handlers: dict[Any, Any] = self._app.exception_handlers
        inner = {key: handler for key, handler in handlers.items() if key not in (500, Exception)}
        await ExceptionMiddleware(fail, inner)(scope, receive, send)

    def _is_exempt(self, route: Any) -> bool:
        return any(
            each in self._gate._exempt for each in iter_wrapped(getattr(route, "endpoint", None))
        )

    def _contains_exempt(self, route: Any) -> bool:
        return self._is_exempt(route) or any(map(self._contains_exempt, iter_routes(route)))

    def _resolves_to_exempt_route(self, scope: Scope) -> bool:
        # An exempt catch-all must not exempt an earlier route that matches the request.
        may_be_exempt = any(route.matches(scope)[0] is Match.FULL for route in self._exempt_routes)
        return may_be_exempt and any(map(self._is_exempt, match_routes(self._app, scope)))

    def _add_429_responses(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Adds the 429 to each operation that a limit can deny."""
        for route in iter_routes(self._app):
            operations = schema.get("paths", {}).get(getattr(route, "path_format", None), {})
            for method in getattr(route, "methods", None) or ():
                if method.lower() in operations and self._can_deny(route, method):
                    responses = operations[method.lower()].setdefault("responses", {})
                    responses.setdefault("429", create_429_response())
        return schema

    def _can_deny(self, route: Any, method: str) -> bool:
        if any(not each.limit.shadow for each in find_limits(route)):
            return True
        scope = {"method": method, "path": route.path_format}
        stages = [] if self._is_exempt(route) else self.stages
        return any(
            not limit.shadow for stage in stages for limit in stage.match_limits(ASGI, scope)
        )


# Classes, since Sentry replaces the `__call__` of whatever is given to `Middleware`.
class _EarlyMiddleware:
    def __init__(self, app: App, app_gate: _FastAPIGate) -> None:
        self.app, self._app_gate = app, app_gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app_gate = self._app_gate
        if scope["type"] == "lifespan":
            return await self._run_lifespan(scope, receive, send)
        if not app_gate.has_started:
            app_gate.start(scope)
        scope[app_gate.scope_key] = app_gate
        if app_gate.needs_route:
            scope[app_gate.unrouted_scope_key] = dict(scope)
        decision, receive, send = begin_request(app_gate, scope, receive, send)
        if app_gate.stages and not app_gate.is_outside_limits(scope):
            early = app_gate.early
            if early and not await app_gate.admit_async(early, ASGI, scope, None, decision):
                return await app_gate.deny(decision, app_gate.inner_cors, scope, receive, send)
            if app_gate.late and app_gate.has_inner_middleware:
                send = self._watch_response(app_gate.late, decision, scope, receive, send)
        return await self.app(scope, receive, send)

    async def _run_lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def start_and_send(message: Message) -> None:
            # After the app's own start-up, which may add routes. An error here fails it.
            if message["type"] == "lifespan.startup.complete":
                self._app_gate.start({})
            await send(message)

        await self.app(scope, receive, start_and_send)

    def _watch_response(
        self, late: Stage, decision: RequestDecision, scope: Scope, receive: Receive, send: Send
    ) -> Send:
        """A `send` that checks `late` if a middleware responds before the request reaches it."""
        app_gate, is_replaced = self._app_gate, False

        async def check_and_send(message: Message) -> None:
            nonlocal is_replaced
            if message["type"] == "http.response.start":
                connection = _create_connection(scope)
                if not await app_gate.admit_async(late, ASGI, scope, connection, decision, True):
                    is_replaced = True
                    await app_gate.deny(decision, app_gate.inner_cors, scope, receive, send)
            if not is_replaced:
                await send(message)

        def send_checked(message: Message) -> Awaitable[None]:
            is_checked = app_gate.late_scope_key in scope
            return send(message) if is_checked else check_and_send(message)

        return send_checked


class _LateMiddleware:
    def __init__(self, app: App, app_gate: _FastAPIGate) -> None:
        self.app, self._app_gate = app, app_gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app_gate = self._app_gate
        if app_gate.late and scope["type"] != "lifespan" and not app_gate.is_outside_limits(scope):
            scope[app_gate.late_scope_key] = True
            decision, connection = app_gate.core.enter(scope), _create_connection(scope)
            try:
                is_admitted = await app_gate.admit_async(
                    app_gate.late, ASGI, scope, connection, decision
                )
            except Exception as error:
                return await app_gate.handle_error(error, scope, receive, send)
            if not is_admitted:
                return await app_gate.deny(decision, [], scope, receive, send)
        return await self.app(scope, receive, send)


def _is_outer_middleware(factory: Any) -> bool:
    return any(base.__name__ in _OUTER_MIDDLEWARE for base in getattr(factory, "__mro__", ()))


def _get_solved(name: str, connection: HTTPConnection) -> Any:
    return connection.scope[_SOLVED][name]


def _create_connection(scope: Scope) -> HTTPConnection:
    return Request(scope) if scope["type"] == "http" else HTTPConnection(scope)


async def _handle_default_denial(_: HTTPConnection, denial: RateLimitExceeded) -> Response:
    return Response(denial.decision.body, denial.status_code, media_type=JSON)


async def _handle_custom_denial(_: HTTPConnection, denial: _CustomDenial) -> Any:
    return denial.args[0]
