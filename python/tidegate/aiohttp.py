"""Rate limiting for aiohttp."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from aiohttp import web
from aiohttp.typedefs import Handler

from tidegate._disconnect import iter_poll_intervals
from tidegate._gate import AIOHTTP, JSON, AppGate, GateMethods, GateOptions, Raw, is_preflight
from tidegate._native import RequestDecision
from tidegate._scopes import Declaration, Scope, find_caller, format_function_name, iter_stack
from tidegate._versions import require_min_version

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["RateLimitMiddleware", "rate_limit"]

require_min_version("aiohttp")


def rate_limit(**options: Unpack[GateOptions]) -> RateLimitMiddleware:
    """A middleware for `web.Application(middlewares=[...])`, which also has the gate's methods.

    A limit's functions get the `request`. A handler finds the decision at `request["rate_limit"]`.
    """
    return RateLimitMiddleware(options)


class RateLimitMiddleware(GateMethods):
    """What `rate_limit` returns."""

    __middleware_version__ = 1

    def __init__(self, options: GateOptions) -> None:
        self._app_gate = _open_gate(options)
        # By the application's id, since older versions of it are not hashable.
        self._prefixes: dict[int, str] = {}

    async def __call__(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # The request's own storage, written directly since aiohttp warns of keys that are text.
        storage = request._state
        decision = storage["rate_limit"] = self._app_gate.core.enter(storage)
        self._hook_prepare(request, decision)
        try:
            response: web.StreamResponse | None = await self._check_request(request, decision)
            if response is None:
                response = await handler(request)
        except web.HTTPException as raised:
            await self._finish_response(request, decision, raised)
            raise
        if isinstance(response, web.StreamResponse) and not response.prepared:
            await self._finish_response(request, decision, response)
        return response

    async def _check_request(self, request: web.Request, decision: RequestDecision) -> Any:
        if request.method == "OPTIONS" and _is_answered_preflight(request):
            return None
        scope = {
            "method": request.method,
            "path": request.rel_url.raw_path,
            "root_path": self._get_prefix(request),
            "client": (request.remote, 0),
            "headers": request.raw_headers,
        }
        for stage in self._app_gate.stages:
            if not await self._app_gate.admit_async(stage, AIOHTTP, scope, request, decision):
                custom = await self._app_gate.call_on_denied_async(request, decision)
                if custom is not None:
                    return custom
                return web.Response(body=decision.body, status=decision.status, content_type=JSON)
        return None

    def _hook_prepare(self, request: web.Request, decision: RequestDecision) -> None:
        """Reaches a response that its handler sends itself, and aiohttp's own 500.

        The public way, `on_response_prepare`, is frozen before a middleware first sees its app.
        """
        send_signal = request._prepare_hook

        async def prepare(response: web.StreamResponse) -> None:
            await self._finish_response(request, decision, response)
            await send_signal(response)

        vars(request)["_prepare_hook"] = prepare

    def _get_prefix(self, request: web.Request) -> str:
        """Where the innermost application that has this middleware is mounted."""
        apps = request.match_info.apps
        if id(apps[-1]) not in self._prefixes:
            served = [app for app in apps if self in app.middlewares] or [request.app]
            mounts = (each.get_info() for parent in apps for each in parent.router.resources())
            found = (mount.get("prefix", "") for mount in mounts if mount.get("app") is served[-1])
            self._prefixes[id(apps[-1])] = next(found, "")
        return self._prefixes[id(apps[-1])]

    async def _finish_response(
        self, request: web.Request, decision: RequestDecision, response: web.StreamResponse
    ) -> None:
        vars(request).pop("_prepare_hook", None)
        if self._app_gate.has_count_when:
            await self._app_gate.apply_count_when_async(decision, response)
        response.headers.update(decision._merge_headers((), False))


class _AiohttpGate(AppGate):
    async def sleep_while_connected(self, delay: float, raw: Raw, request: Any) -> bool:
        for interval in iter_poll_intervals(delay):
            await asyncio.sleep(interval)
            if request.transport is None:
                return False
        return True

    def find_route(self, raw: Raw, request: Any) -> str:
        return getattr(request.match_info.route.resource, "canonical", "")


def _open_gate(options: GateOptions) -> AppGate:
    """A new gate, or for a call that a handler repeats on each request, the first call's counts."""
    declaration, caller = Declaration(), find_caller()
    router = _find_serving_router(caller)
    if router is None:
        return _AiohttpGate(options, declaration)
    scope = Scope(format_function_name(caller), call_site=declaration.call_site)
    cores = vars(router).setdefault("_tidegate_cores", {})
    core_key = (declaration.call_site, options.get("name"), options.get("store"))
    app_gate = _AiohttpGate(options, declaration, core=cores.get(core_key), scope=scope)
    cores.setdefault(core_key, app_gate.core)
    return app_gate


def _find_serving_router(caller: Any) -> Any:
    """The router of the application that is handling a request on this stack, or `None`."""
    for frame in iter_stack(caller):
        if frame.f_code.co_name == "_find_and_load":
            break
        module_name = frame.f_globals.get("__name__")
        if (module_name, frame.f_code.co_name) == ("aiohttp.web_app", "_handle"):
            return frame.f_locals["self"].router
    return None


def _is_answered_preflight(request: web.Request) -> bool:
    """Whether the request is a preflight that aiohttp-cors answers, from a route of its own."""
    handler = request.match_info.handler
    module = getattr(getattr(handler, "options", handler), "__module__", None) or ""
    return module.startswith("aiohttp_cors.") and is_preflight(request.method, request.headers)
