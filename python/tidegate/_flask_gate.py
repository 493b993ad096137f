"""One Flask application's gate: where its stages run, and how a denial ends a request."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Awaitable, Callable, Container, Iterator
from typing import Any, NamedTuple, cast

import flask
from flask import Flask, Request
from werkzeug.exceptions import HTTPException, default_exceptions

from tidegate._flask_cors import add_cors_headers, answers_options_itself, is_answered_preflight
from tidegate._gate import (
    JSON,
    WSGI,
    GateOptions,
    Raw,
    await_result,
)
from tidegate._native import RequestDecision, Stage
from tidegate._routes import (
    Registry,
    RoutedGate,
    RouteLimit,
    iter_marked_limits,
    iter_wrapped,
)
from tidegate._scopes import Declaration

# The objects behind Flask's proxies, which are slow to go through.
get_request: Callable[[], Request] = cast(Any, flask.request)._get_current_object
_get_globals: Callable[[], Any] = cast(Any, flask.g)._get_current_object

_ATTACHMENTS = "_tidegate_attachments"
# An attribute of a denied request: the response that it ends with.
_DENIAL = "_tidegate_denial"


class Attachment(NamedTuple):
    """A limit that is attached to a view, view class or blueprint."""

    limit: RouteLimit
    wrapper: Any


def attach(target: Any, attachment: Attachment) -> None:
    attachments = _get_attachments(target)
    attachments.append(attachment)
    # A bound method takes no attributes, and has no `@app.route` below it either.
    with contextlib.suppress(AttributeError):
        setattr(target, _ATTACHMENTS, (target, attachments))


def _get_attachments(target: Any) -> list[Attachment]:
    # `wraps` and inheritance copy attributes, so the list records its own target.
    owner, attachments = getattr(target, _ATTACHMENTS, (None, []))
    return attachments if owner is target else []


class _Denial(HTTPException):
    """Unwinds the stack of a denied request."""


@contextlib.contextmanager
def _suppress_if_denied(request: Request) -> Iterator[None]:
    try:
        yield
    except Exception:
        if not hasattr(request, _DENIAL):
            raise


def _get_view(app: Flask, request: Request) -> Any:
    return app.view_functions.get(request.endpoint or "")


def _get_handlers(app: Flask, endpoint: str | None) -> tuple[Any, Any, list[Any]]:
    """The view of `endpoint`, that view's class, and its blueprints from the outermost."""
    view = app.view_functions.get(endpoint or "")
    names = itertools.accumulate((endpoint or "").split(".")[:-1], "{}.{}".format)
    return view, getattr(view, "view_class", None), list(map(app.blueprints.get, names))


def find_attachments(registry: Registry, app: Flask, endpoint: str | None) -> list[Attachment]:
    view, view_class, blueprints = _get_handlers(app, endpoint)
    return [
        attachment
        for target in (*blueprints, *getattr(view_class, "__mro__", ()), view)
        for attachment in _get_attachments(target)
        if attachment.limit.registry is registry
    ]


def _is_static(app: Flask, endpoint: str | None, blueprints: list[Any]) -> bool:
    """Whether `endpoint` is the one that Flask adds for an app's or a blueprint's static folder."""
    owner = blueprints[-1] if blueprints else app
    is_named_static = (endpoint or "").rpartition(".")[2] == "static"
    return is_named_static and getattr(owner, "has_static_folder", False)


class FlaskGate(RoutedGate):
    """One application's gate."""

    def __init__(
        self,
        app: Flask,
        options: GateOptions,
        declaration: Declaration,
        registry: Registry,
        exempt: Container[Any],
    ) -> None:
        super().__init__(options, declaration)
        self.app = app
        self._registry, self._exempt = registry, exempt
        self._stages_by_route: dict[tuple[str, str], tuple[list[Stage], list[Stage]]] = {}
        # The ids of the functions that some route calls.
        self._routed_functions: set[int] = set()

    def install(self) -> None:
        """Wraps the app's own methods: unlike hooks, that works whichever was registered first."""
        app: Any = self.app
        wsgi_app, preprocess_request = app.wsgi_app, app.preprocess_request
        process_response, handle_exception = app.process_response, app.handle_exception
        handle_user_exception = app.handle_user_exception

        def wsgi_app_limited(environ: dict[str, Any], start_response: Any) -> Any:
            if self.registry_version is None:
                self._registry.add_limits(self)
            decision = self.core.enter(environ)

            def start_limited(status: str, headers: Any, *error: Any, **named: Any) -> Any:
                return start_response(
                    status, decision._merge_headers(headers, False), *error, **named
                )

            return wsgi_app(environ, start_limited)

        def preprocess_limited(*context: Any) -> Any:
            request = get_request()
            environ = request.environ
            decision = _get_globals().rate_limit = self.core.enter(environ)
            rule = request.url_rule
            route = ("", "") if rule is None else (rule.endpoint, request.method)
            if route[1] == "OPTIONS" and is_answered_preflight(request, _get_view(app, request)):
                return preprocess_request(*context)
            before_hooks, after_hooks = self._stages_by_route.get(route) or self._split_stages(
                route, request
            )
            for stage in before_hooks:
                if not self.admit(stage, WSGI, environ, request, decision):
                    return self._deny(request, decision)
            try:
                response = preprocess_request(*context)
            except Exception:
                if (denial := self._check_late(after_hooks, request, decision, True)) is None:
                    raise
                return denial
            if not after_hooks:
                return response
            denial = self._check_late(after_hooks, request, decision, response is not None)
            return response if denial is None else denial

        # From here on, `arguments` end with a response or an exception; Flask 3.2 passes a context
        # before it. A denial replaces whatever the app made of the exception that it was raised as.
        def process_limited(*arguments: Any) -> Any:
            attributes = get_request().__dict__
            denial = attributes.get(_DENIAL)
            try:
                if denial is None:
                    response = process_response(*arguments)
                else:
                    response = process_response(*arguments[:-1], denial)
            except Exception:
                if attributes.get(_DENIAL) is denial:
                    raise
            if denial is None and _DENIAL in attributes:
                # An `after_request` hook was denied.
                response = attributes[_DENIAL]
            if self.has_count_when:
                self.apply_count_when(self.core.enter(get_request().environ), response)
            return response

        def handle_user_exception_limited(*arguments: Any) -> Any:
            request = get_request()
            with _suppress_if_denied(request):
                if not hasattr(request, _DENIAL):
                    return handle_user_exception(*arguments)
            return getattr(request, _DENIAL)

        def handle_exception_limited(*arguments: Any) -> Any:
            request = get_request()
            with _suppress_if_denied(request):
                if not hasattr(request, _DENIAL):
                    return handle_exception(*arguments)
            denial = getattr(request, _DENIAL)
            return app.finalize_request(*arguments[:-1], denial, from_error_handler=True)

        app.wsgi_app, app.preprocess_request = wsgi_app_limited, preprocess_limited
        app.process_response, app.handle_exception = process_limited, handle_exception_limited
        app.handle_user_exception = handle_user_exception_limited

    def enforce_limit(self, limit: RouteLimit, request: Request) -> tuple[RequestDecision, Stage]:
        """Raises unless `limit` admits the request. Catching that does not avert the denial."""
        if not hasattr(request, _DENIAL):
            decision = _get_globals().rate_limit = self.core.enter(request.environ)
            stage = self._registry.get_stage(limit, self)
            if self.admit(stage, WSGI, request.environ, request, decision):
                return decision, stage
            self._deny(request, decision)
        raise _Denial(response=getattr(request, _DENIAL))

    def _check_late(
        self, stages: list[Stage], request: Request, decision: RequestDecision, is_answered: bool
    ) -> Any:
        """The denial response, or `None` if `stages` admit the request."""
        for stage in stages:
            if not self.admit(stage, WSGI, request.environ, request, decision, is_answered):
                return self._deny(request, decision)
        return None

    def _deny(self, request: Request, decision: RequestDecision) -> Any:
        """Makes the denial's response the one that the request ends with, and returns it."""
        response = self.app.response_class(decision.body, decision.status, content_type=JSON)
        # Stored first, for an `on_denied` or an error handler that has a limit of its own.
        setattr(request, _DENIAL, response)
        try:
            response = self._customize_denial(request, decision, response)
        except _Denial:
            pass
        except Exception:
            delattr(request, _DENIAL)
            raise
        response = add_cors_headers(response, _get_view(self.app, request))
        setattr(request, _DENIAL, response)
        return response

    def _customize_denial(self, request: Request, decision: RequestDecision, default: Any) -> Any:
        custom = self.call_on_denied(request, decision)
        if custom is not None:
            response = self.app.make_response(custom)
            # Text, a dict or `jsonify` has no status of its own, and a denial is not a 200.
            if response.status_code == 200 and not isinstance(custom, tuple):
                response.status_code = decision.status
            return response
        # Only a handler for this exact status is called: a catch-all might make it a 500.
        error_class = default_exceptions[decision.status]
        for scope in (*request.blueprints, None):
            handlers = self.app.error_handler_spec.get(scope, {}).get(decision.status, {})
            if handler := handlers.get(error_class):
                error = error_class(json.loads(decision.body)["message"], default)
                return self.app.make_response(self.app.ensure_sync(handler)(error))
        return default

    def resolve_awaitable(self, result: Awaitable[Any]) -> Any:
        return self.app.async_to_sync(await_result)(result)

    def find_route(self, raw: Raw, request: Any) -> str:
        return getattr(request.url_rule, "rule", "")

    def iter_route_limits(self) -> Iterator[tuple[str, RouteLimit]]:
        views = self.app.view_functions
        self._routed_functions = {
            id(each) for view in views.values() for each in iter_wrapped(view)
        }
        for rule in self.app.url_map.iter_rules():
            methods = sorted((rule.methods or set()) - {"HEAD", "OPTIONS"})
            route = " ".join([*methods, (rule.subdomain or rule.host or "") + rule.rule])
            view = views.get(rule.endpoint)
            view_class = getattr(view, "view_class", None)
            functions = [view, *(getattr(view_class, name.lower(), None) for name in methods)]
            marked = itertools.chain.from_iterable(map(iter_marked_limits, functions))
            for limit in (*marked, *self._find_unwrapped_limits(rule.endpoint)):
                yield route, limit

    def _find_unwrapped_limits(self, endpoint: str | None) -> list[RouteLimit]:
        """The limits on `endpoint` that no wrapper of its view applies.

        They are a blueprint's, a class's, or from above `@app.route`, where the wrapper came too
        late.
        """
        attachments = find_attachments(self._registry, self.app, endpoint)
        limits = (
            each.limit for each in attachments if id(each.wrapper) not in self._routed_functions
        )
        return self._registry.select_own_limits(limits, self)

    def _split_stages(
        self, route: tuple[str, str], request: Request
    ) -> tuple[list[Stage], list[Stage]]:
        """The stages to run before the app's hooks, and those to run after them."""
        view, view_class, blueprints = _get_handlers(self.app, request.endpoint)
        method = getattr(view_class, request.method.lower(), None)
        if method is None and request.method == "HEAD":
            method = getattr(view_class, "get", None)
        self._registry.add_limits(self)
        limits = (
            [] if answers_options_itself(request) else self._find_unwrapped_limits(request.endpoint)
        )
        stages = [self._registry.get_stage(limit, self) for limit in limits]
        marked = (*blueprints, view_class, *iter_wrapped(view), *iter_wrapped(method))
        if not any(target in self._exempt for target in marked):
            is_static = _is_static(self.app, request.endpoint, blueprints)
            stages[:0] = [each.select_path_limits() if is_static else each for each in self.stages]
        before_hooks = [stage for stage in stages if not stage.has_callbacks]
        split = before_hooks, [stage for stage in stages if stage.has_callbacks]
        # A rule without `methods` accepts arbitrary ones, which would grow the cache without bound.
        if request.url_rule is None or request.url_rule.methods:
            self._stages_by_route[route] = split
        return split
