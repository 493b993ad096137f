"""Rate limiting for any ASGI application."""

from __future__ import annotations

import functools
import sys
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any, TypeAlias
from wsgiref.headers import Headers

from tidegate._disconnect import RECEIVE, BufferedReceive
from tidegate._gate import ASGI, JSON, AppGate, GateMethods, GateOptions, open_middleware_gate
from tidegate._native import RequestDecision
from tidegate.wsgi import ResponseStart

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["RateLimitMiddleware", "ResponseStart"]

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[..., Awaitable[None]]

_STARTS = frozenset({"http.response.start", "websocket.accept", "websocket.http.response.start"})


class RateLimitMiddleware(GateMethods):
    """Limits the requests and WebSocket handshakes that reach `app`.

    A limit's functions get the `scope`, and `on_denied` may return an ASGI application, such as a
    Starlette response. The request's decision is `scope["state"]["rate_limit"]`, which is
    Starlette's `request.state.rate_limit`.
    """

    def __init__(self, app: App, **options: Unpack[GateOptions]) -> None:
        self.app = app
        self._init_error: Exception | None = None
        try:
            app_gate = open_middleware_gate(options, app)
        except Exception as error:
            # Starlette builds its middleware inside the lifespan call, and a server takes an
            # exception there to mean only that the app has no lifespan.
            if sys._getframe(1).f_code.co_name != "build_middleware_stack":
                raise
            self._init_error, app_gate = error, open_middleware_gate({"store": "memory://"}, None)
        self._app_gate = app_gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._init_error:
            if scope["type"] == "lifespan":
                await receive()
                await send({"type": "lifespan.startup.failed", "message": repr(self._init_error)})
            raise self._init_error.with_traceback(None)
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        decision, receive, send = begin_request(self._app_gate, scope, receive, send)
        for stage in self._app_gate.stages:
            if not await self._app_gate.admit_async(stage, ASGI, scope, scope, decision):
                custom = await self._app_gate.call_on_denied_async(scope, decision)
                return await send_denial(decision, custom, scope, receive, send)
        return await self.app(scope, receive, send)


def begin_request(
    app_gate: AppGate, scope: Scope, receive: Receive, send: Send
) -> tuple[RequestDecision, Receive, Send]:
    """The request's decision, a `receive` for queues to watch, and a `send` that adds headers."""
    decision = scope.setdefault("state", {})["rate_limit"] = app_gate.core.enter(scope)
    if app_gate.may_queue:
        receive = scope[RECEIVE] = BufferedReceive(receive)

    async def apply_count_when_and_send(start: Message) -> None:
        pairs = [
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in start["headers"]
        ]
        await app_gate.apply_count_when_async(
            decision, ResponseStart(start.get("status", 101), Headers(pairs))
        )
        await send(start)

    # Not a coroutine itself, which would cost each chunk of a stream a frame.
    def send_limited(message: Message) -> Awaitable[None]:
        if message["type"] not in _STARTS:
            return send(message)
        start = {**message, "headers": decision._merge_headers(message.get("headers") or (), True)}
        return apply_count_when_and_send(start) if app_gate.has_count_when else send(start)

    return decision, receive, send_limited


async def send_denial(
    decision: RequestDecision, custom: App | None, scope: Scope, receive: Receive, send: Send
) -> None:
    """Sends the application's `custom` response, or else the default one."""
    if scope["type"] == "websocket":
        await receive()
        if "websocket.http.response" not in (scope.get("extensions") or ()):
            # This server can reject a handshake only with its own 403.
            return await send({"type": "websocket.close", "code": 1013})
        send = functools.partial(_send_as_handshake_response, send)
    if custom is not None:
        return await custom(scope, receive, send)
    body = decision.body
    headers = [(b"content-type", JSON.encode()), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": decision.status, "headers": headers})
    return await send({"type": "http.response.body", "body": body})


def _send_as_handshake_response(send: Send, message: Message) -> Awaitable[None]:
    return send({**message, "type": "websocket." + message["type"].removeprefix("websocket.")})
