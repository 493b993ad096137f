"""Checks stages against Django's requests, and raises their denials."""

import contextlib
from collections.abc import Awaitable, Iterator
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse, HttpResponseBase

from tidegate._django_routes import iter_route_limits, resolve_request
from tidegate._gate import ASGI, JSON, WSGI, Raw, await_result
from tidegate._native import Interface, RequestDecision, Stage
from tidegate._routes import RoutedGate, RouteLimit

# Attributes of Django's request.
# The `RateLimitExceeded` that was raised, until its response has replaced the application's.
PENDING_DENIAL = "_tidegate_pending_denial"
# The gates and stages that wait for an API framework's authentication.
DEFERRED = "_tidegate_deferred"
# The gate whose decorator began the request, if no middleware will finish the response.
UNFINISHED_GATE = "_tidegate_unfinished_gate"

_NO_CHANGE = contextlib.nullcontext()


class RateLimitExceeded(Exception):
    """A decorator's denial. Django answers with its `response`, even if the view catches it."""

    decision: RequestDecision
    """The decision that denied the request."""
    response: Any
    """The response of `on_denied`, or else the default one."""

    def __init__(self, decision: RequestDecision, response: Any) -> None:
        super().__init__(decision.body.decode())
        self.decision, self.response = decision, response


class DjangoGate(RoutedGate):
    """The gate of the settings in force."""

    def begin_request(self, request: Any) -> RequestDecision:
        storage = request.scope if isinstance(request, ASGIRequest) else request.META
        decision = request.rate_limit = self.core.enter(storage)
        return decision

    def check_stage(self, stage: Stage, request: Any, is_answered: bool = False) -> Any:
        """The denial response, or `None` if `stage` admits the request."""
        decision = request.rate_limit
        with _expose_ninja_user(request):
            if self.admit(stage, *get_raw_request(request), request, decision, is_answered):
                return None
        return _or_default(self.call_on_denied(request, decision), decision)

    async def check_stage_async(self, stage: Stage, request: Any, is_answered: bool = False) -> Any:
        decision = request.rate_limit
        interface, raw = get_raw_request(request)
        with _expose_ninja_user(request):
            if await self.admit_async(stage, interface, raw, request, decision, is_answered):
                return None
        return _or_default(await self.call_on_denied_async(request, decision), decision)

    def defer_stage(self, stage: Stage, request: Any) -> None:
        vars(request).setdefault(DEFERRED, []).append((self, stage))

    def finish_response(self, decision: RequestDecision, response: Any) -> Any:
        if self.has_count_when:
            self.apply_count_when(decision, response)
        return _set_headers(decision, response)

    async def finish_response_async(self, decision: RequestDecision, response: Any) -> Any:
        if self.has_count_when:
            await self.apply_count_when_async(decision, response)
        return _set_headers(decision, response)

    def find_route(self, raw: Raw, request: Any) -> str:
        match = resolve_request(request)
        return "" if match is None else f"/{match.route}"

    def iter_route_limits(self) -> Iterator[tuple[str, RouteLimit]]:
        return iter_route_limits()

    def resolve_awaitable(self, result: Awaitable[Any]) -> Any:
        return async_to_sync(await_result)(result)

    async def invoke_async(self, function: Any, *args: Any) -> Any:
        if iscoroutinefunction(function):
            return await function(*args)
        # A plain function may read `request.user`, which Django forbids on the event loop.
        result = await sync_to_async(function)(*args)
        return await result if hasattr(result, "__await__") else result


def _expose_ninja_user(request: Any) -> contextlib.AbstractContextManager[None]:
    """Ninja stores the authenticated user as `request.auth`; callbacks also get it as `user`."""
    attributes = vars(request)
    if not hasattr(attributes.get("auth"), "is_authenticated"):
        return _NO_CHANGE
    return _replace_user(attributes)


@contextlib.contextmanager
def _replace_user(attributes: dict[str, Any]) -> Iterator[None]:
    previous = {"user": attributes["user"]} if "user" in attributes else {}
    attributes["user"] = attributes["auth"]
    try:
        yield
    finally:
        del attributes["user"]
        attributes.update(previous)


def unwrap_request(request: Any) -> Any:
    """Django's own request, which REST framework wraps and stores as `_request`."""
    return getattr(request, "_request", request)


def get_raw_request(request: Any) -> tuple[Interface, Raw]:
    """The `scope` under ASGI, unless a middleware changed `REMOTE_ADDR`; otherwise `META`."""
    if isinstance(unwrap_request(request), ASGIRequest):
        scope = request.scope
        if (scope.get("client") or (None,))[0] == request.META.get("REMOTE_ADDR"):
            return ASGI, scope
    return WSGI, request.META


def raise_if_denied(request: Any, response: Any) -> None:
    """Ends the request with `response`, the result of `check_stage`, unless that is `None`."""
    if response is not None:
        denial = RateLimitExceeded(request.rate_limit, _set_headers(request.rate_limit, response))
        vars(unwrap_request(request))[PENDING_DENIAL] = denial
        raise denial


def check_deferred(request: Any, is_answered: bool) -> None:
    """Checks the deferred stages. If the request `is_answered` already, as with a 401, a callback
    may find no user, so its exception leaves that response unchanged."""
    for app_gate, stage in vars(unwrap_request(request)).pop(DEFERRED, ()):
        try:
            response = app_gate.check_stage(stage, request)
        except Exception:
            if not is_answered:
                raise
        else:
            raise_if_denied(request, response)


async def check_deferred_async(request: Any, is_answered: bool) -> None:
    for app_gate, stage in vars(request).pop(DEFERRED, ()):
        try:
            response = await app_gate.check_stage_async(stage, request)
        except Exception:
            if not is_answered:
                raise
        else:
            raise_if_denied(request, response)


def _or_default(custom: Any, decision: RequestDecision) -> Any:
    if custom is not None:
        return custom
    response = HttpResponse(decision.body, status=decision.status, content_type=JSON)
    # Or Django would log each denial of a flood, and mail each 503 to the admins.
    vars(response)["_has_been_logged"] = True
    return response


def _set_headers(decision: RequestDecision, response: Any) -> Any:
    if isinstance(response, HttpResponseBase):
        for name, value in decision._merge_headers((), False):
            response.headers[name] = value
    return response
