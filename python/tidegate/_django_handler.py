"""Makes Django answer a raised denial with its response, with or without the middleware.

Django's only public hook, `process_exception`, needs a middleware, and sees neither an exception
that a view catches nor one from a middleware or an error view.
"""

import functools
from collections.abc import Callable
from typing import Any

import django
from asgiref.sync import iscoroutinefunction
from django.core.handlers import exception as exception_module
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.base import BaseHandler
from django.urls import URLResolver

from tidegate._disconnect import RECEIVE, BufferedReceive
from tidegate._django_gate import (
    DEFERRED,
    PENDING_DENIAL,
    UNFINISHED_GATE,
    check_deferred,
    check_deferred_async,
)


def install_hooks(before_view: Callable[[], None]) -> None:
    """Wraps the functions through which Django gets views, error views and error responses."""
    handler_class: Any = BaseHandler
    resolver_class: Any = URLResolver
    module: Any = exception_module
    make_view_atomic = handler_class.make_view_atomic
    resolve_error_handler = resolver_class.resolve_error_handler
    response_for_exception = module.response_for_exception

    def create_error_response(request: Any, error: Exception) -> Any:
        if PENDING_DENIAL in vars(request):
            return _finish_response(request, None)
        return response_for_exception(request, error)

    def make_view_guarded(self: Any, view: Any) -> Any:
        before_view()
        # Outside `ATOMIC_REQUESTS`, so that a denial rolls the view's transaction back.
        return _guard_view(make_view_atomic(self, view))

    handler_class.make_view_atomic = make_view_guarded
    resolver_class.resolve_error_handler = lambda self, view_type: _guard_error_view(
        resolve_error_handler(self, view_type)
    )
    module.response_for_exception = create_error_response
    if django.VERSION < (5, 0):
        _expose_receive()


def _expose_receive() -> None:
    """Lets a queue watch for a disconnect, on which later versions cancel the request's task."""
    handler_class: Any = ASGIHandler
    handle = handler_class.handle

    async def handle_watched(self: Any, scope: Any, receive: Any, send: Any) -> None:
        scope[RECEIVE] = BufferedReceive(receive)
        await handle(self, scope, scope[RECEIVE], send)

    handler_class.handle = handle_watched


def take_denial(request: Any, response: Any) -> Any:
    """The response of the pending denial, or `response` if there is none."""
    denial = vars(request).pop(PENDING_DENIAL, None)
    return response if denial is None else denial.response


def _guard_error_view(view: Any) -> Any:
    # Django's system checks inspect an error view's signature.
    return functools.wraps(view)(_guard_view(view))


def _guard_view(view: Any) -> Any:
    if iscoroutinefunction(view):
        return functools.partial(_call_view_async, view)
    return functools.partial(_call_view, view)


def _call_view(view: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        response = view(request, *args, **kwargs)
        # A cache around an API view answers without its authentication.
        if DEFERRED in vars(request):
            check_deferred(request, is_answered=True)
    except Exception:
        if PENDING_DENIAL not in vars(request):
            raise
        response = None
    return _finish_response(request, response)


async def _call_view_async(view: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        response = await view(request, *args, **kwargs)
        if DEFERRED in vars(request):
            await check_deferred_async(request, is_answered=True)
    except Exception:
        if PENDING_DENIAL not in vars(request):
            raise
        response = None
    response = take_denial(request, response)
    app_gate = vars(request).get(UNFINISHED_GATE)
    if app_gate is None or response is None:
        return response
    return await app_gate.finish_response_async(request.rate_limit, response)


def _finish_response(request: Any, response: Any) -> Any:
    response = take_denial(request, response)
    app_gate = vars(request).get(UNFINISHED_GATE)
    if app_gate is None or response is None:
        return response
    return app_gate.finish_response(request.rate_limit, response)
