"""Rate limiting for any WSGI application."""

from __future__ import annotations

from collections.abc import Iterable
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, NamedTuple
from wsgiref.headers import Headers

from tidegate._gate import JSON, WSGI, GateMethods, GateOptions, open_middleware_gate
from tidegate._native import RequestDecision

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication, WSGIEnvironment
    from typing_extensions import Unpack

__all__ = ["RateLimitMiddleware", "ResponseStart"]


class ResponseStart(NamedTuple):
    """The response as `count_when` receives it."""

    status_code: int
    """Its status, such as 401."""
    headers: Headers
    """Its headers, in any letter case."""


class RateLimitMiddleware(GateMethods):
    """Limits the requests that reach `app`.

    A limit's functions get the `environ`, and `on_denied` may return a WSGI application. The
    request's decision is `environ["tidegate.rate_limit"]`.
    """

    def __init__(self, app: WSGIApplication, **options: Unpack[GateOptions]) -> None:
        self.app = app
        self._app_gate = open_middleware_gate(options, app)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        app_gate = self._app_gate
        decision = app_gate.core.enter(environ)

        def start_limited(
            status: str, headers: list[tuple[str, str]], *error: Any, **named: Any
        ) -> Any:
            if app_gate.has_count_when:
                app_gate.apply_count_when(
                    decision, ResponseStart(int(status[:3]), Headers(list(headers)))
                )
            return start_response(status, decision._merge_headers(headers, False), *error, **named)

        for stage in app_gate.stages:
            if not app_gate.admit(stage, WSGI, environ, environ, decision):
                custom: WSGIApplication | None = app_gate.call_on_denied(environ, decision)
                if custom is not None:
                    return custom(environ, start_limited)
                return _send_denial(decision, environ, start_limited)
        return self.app(environ, start_limited)


def _send_denial(
    decision: RequestDecision, environ: WSGIEnvironment, start_response: StartResponse
) -> list[bytes]:
    body, status = decision.body, HTTPStatus(decision.status)
    headers = [("Content-Type", JSON), ("Content-Length", str(len(body)))]
    start_response(f"{status.value} {status.phrase}", headers)
    return [] if environ.get("REQUEST_METHOD") == "HEAD" else [body]
