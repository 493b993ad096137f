"""Rate limiting for Django, sync and async. The gate's options are `settings.TIDEGATE`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakSet

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.http import HttpRequest, HttpResponseBase
from django.utils.decorators import method_decorator
from django.utils.module_loading import import_string

from tidegate import _django_api, _django_handler
from tidegate._django_gate import (
    UNFINISHED_GATE,
    DjangoGate,
    RateLimitExceeded,
    raise_if_denied,
    unwrap_request,
)
from tidegate._django_handler import take_denial
from tidegate._django_routes import (
    authenticates_inside,
    find_bound_method_name,
    find_ninja_handlers,
    find_rest_framework_handler,
    resolve_request,
)
from tidegate._gate import AppGate, GateMethods, is_preflight, materialize_iterators
from tidegate._limit import DecoratorOptions, Function, Limit
from tidegate._native import Stage
from tidegate._routes import Registry, RouteLimit, get_view_name, record_view
from tidegate._scopes import Declaration
from tidegate._versions import require_min_version

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["RateLimitExceeded", "RateLimitMiddleware", "exempt", "gate", "limit"]

require_min_version("django")

_View = TypeVar("_View", bound=Callable[..., Any])

_registry = Registry()
# An attribute of a request that has reached the late stage, or is exempt from it.
_PASSED_LATE_STAGE = "_tidegate_passed_late_stage"
# An attribute, which `wraps`, `method_decorator` and `as_view` copy.
_EXEMPT = "_tidegate_exempt"
# What `exempt` was given. Above Ninja's own decorator, its wrapper comes too late to be routed to.
_exempt_functions: WeakSet[Any] = WeakSet()


class _Gate(GateMethods):
    """The project's gate, which is opened when first needed and again if the settings change."""

    def __init__(self) -> None:
        self._opened: DjangoGate | None = None
        self._has_exempt_views = False
        self._open_lock = threading.RLock()

    def _get_current(self) -> AppGate:
        return _registry.add_limits(self._get_opened())

    def _get_opened(self) -> DjangoGate:
        return self._opened or self._open()

    def _add_route_limits(self) -> None:
        """Runs before each view, so that a limit that the view declares is known to be its own."""
        if _registry.version and self._get_opened().registry_version is None:
            self._get_current()

    def _open(self) -> DjangoGate:
        with self._open_lock:
            if self._opened is None:
                app_gate = DjangoGate(_read_options(), Declaration())
                if app_gate.limits and not any(map(_is_rate_limit_middleware, settings.MIDDLEWARE)):
                    raise ImproperlyConfigured(
                        'TIDEGATE has "limits" that nothing applies; put '
                        '"tidegate.django.RateLimitMiddleware" in MIDDLEWARE'
                    )
                _registry.add_app_gate(app_gate)
                self._opened = app_gate
            return self._opened

    def _handle_setting_changed(self, setting: str, **_: object) -> None:
        if setting == "TIDEGATE":
            self._opened = None
        elif setting == "ROOT_URLCONF" and self._opened:
            self._opened.registry_version = None


def _read_options() -> Any:
    options = getattr(settings, "TIDEGATE", {})
    if not isinstance(options, dict):
        raise ImproperlyConfigured('TIDEGATE must be a dict like {"limits": [Limit("100/minute")]}')
    options.update(materialize_iterators(options))
    # Django's own settings spell such keys in capitals.
    return {str(name).lower(): value for name, value in options.items()}


def _is_rate_limit_middleware(path: str) -> bool:
    middleware = import_string(path)
    return isinstance(middleware, type) and issubclass(middleware, RateLimitMiddleware)


gate = _Gate()
"""The project's gate, for `peek`, `reset`, `clear`, `stats`, `top_denied`, `key_id` and `close`."""
setting_changed.connect(gate._handle_setting_changed)
_django_handler.install_hooks(gate._add_route_limits)


class RateLimitMiddleware:
    """Applies the `limits` of `settings.TIDEGATE`. The decision is at `request.rate_limit`.

    Limits without functions run at this position in `MIDDLEWARE`. The others run just before the
    view, when every middleware has seen the request and `request.user` is there.
    """

    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        # This imports the views, so that the first request knows which are exempt.
        gate._get_current()
        _django_api.install_hooks()
        if self._is_async:
            markcoroutinefunction(self)
        self.process_view = self._before_view_async if self._is_async else self._before_view

    def __call__(self, request: HttpRequest) -> Any:
        if self._is_async:
            return self._call_async(request)
        app_gate, response = gate._get_opened(), None
        decision = app_gate.begin_request(request)
        if app_gate.early and not _resolves_to_exempt_view(request):
            response = app_gate.check_stage(app_gate.early, request)
        if response is None:
            response = take_denial(request, self.get_response(request))
            if app_gate.late and _has_bypassed_late_stage(request):
                response = app_gate.check_stage(app_gate.late, request, True) or response
        return app_gate.finish_response(decision, response)

    async def _call_async(self, request: HttpRequest) -> Any:
        app_gate, response = gate._get_opened(), None
        decision = app_gate.begin_request(request)
        if app_gate.early and not _resolves_to_exempt_view(request):
            response = await app_gate.check_stage_async(app_gate.early, request)
        if response is None:
            response = take_denial(request, await self.get_response(request))
            if app_gate.late and _has_bypassed_late_stage(request):
                response = (
                    await app_gate.check_stage_async(app_gate.late, request, True) or response
                )
        return await app_gate.finish_response_async(decision, response)

    def _before_view(self, request: HttpRequest, view: Any, *_: object) -> Any:
        app_gate = gate._get_opened()
        late = _select_late_stage(app_gate, view, request)
        return late and app_gate.check_stage(late, request)

    async def _before_view_async(self, request: HttpRequest, view: Any, *_: object) -> Any:
        app_gate = gate._get_opened()
        late = _select_late_stage(app_gate, view, request)
        return late and await app_gate.check_stage_async(late, request)


def _select_late_stage(app_gate: DjangoGate, view: Any, request: HttpRequest) -> Stage | None:
    """The stage to check before `view`, unless that is exempt or authenticates the user itself."""
    late = None if app_gate.late is None or _is_exempt(view, request) else app_gate.late
    if late and _try_defer(app_gate, late, view, request):
        return None
    setattr(request, _PASSED_LATE_STAGE, True)
    return late


def _has_bypassed_late_stage(request: HttpRequest) -> bool:
    """Whether the response may have come before the late stage, as a 404 or a middleware's 401."""
    return not (
        hasattr(request, _PASSED_LATE_STAGE)
        or (request.method == "OPTIONS" and is_preflight("OPTIONS", request.headers))
        or _resolves_to_exempt_view(request)
    )


def _try_defer(app_gate: DjangoGate, stage: Stage, view: Any, request: HttpRequest) -> bool:
    """Defers `stage` and returns true if its callbacks need the user that `view` authenticates."""
    if not (stage.has_callbacks and authenticates_inside(view)):
        return False
    _django_api.install_hooks()
    app_gate.defer_stage(stage, request)
    return True


def _is_exempt(view: Any, request: HttpRequest) -> bool:
    if not gate._has_exempt_views:
        return False
    if hasattr(view, _EXEMPT):
        return True
    if (handler := find_ninja_handlers(view).get(str(request.method))) is not None:
        return hasattr(handler, _EXEMPT) or handler in _exempt_functions
    method = str(request.method).lower()
    for name in (method, "get") if method == "head" else (method,):
        handler = find_rest_framework_handler(view, name)
        if handler := handler or getattr(getattr(view, "view_class", None), name, None):
            return hasattr(handler, _EXEMPT)
    return False


def _resolves_to_exempt_view(request: HttpRequest) -> bool:
    match = resolve_request(request) if gate._has_exempt_views else None
    return match is not None and _is_exempt(match.func, request)


def exempt(view: _View) -> _View:
    """Exempts a view, a view class or its method from the `limits` of `settings.TIDEGATE`."""
    gate._has_exempt_views = True
    if isinstance(view, type):
        return cast(_View, method_decorator(exempt, name="dispatch")(view))

    # A wrapper, so that another URL may lead to the same function and stay limited.
    def exempted(*args: Any, **kwargs: Any) -> Any:
        return view(*args, **kwargs)

    async def exempted_async(*args: Any, **kwargs: Any) -> Any:
        return await view(*args, **kwargs)

    if isinstance(view, FunctionType):
        _exempt_functions.add(view)
    wrapper = exempted_async if iscoroutinefunction(view) else exempted
    setattr(wrapper, _EXEMPT, True)
    return cast(_View, functools.wraps(view)(wrapper))


def limit(
    rule: str | Function[str | None], **options: Unpack[DecoratorOptions]
) -> Callable[[_View], _View]:
    """Adds a limit to a view or a view class. For a method, pass it to `method_decorator`.

    It takes the options of `Limit`, and is one budget over all that it decorates.
    """
    route_limit = _registry.declare(Limit(rule, **options))

    def decorate(view: Any) -> Any:
        # `method_decorator` passes a placeholder function first, then the method on each request.
        if None not in route_limit.view_names:
            _register_limit(route_limit, view)
        if isinstance(view, type):
            return method_decorator(lambda method: _wrap(route_limit, method), name="dispatch")(
                view
            )
        return _wrap(route_limit, view)

    return decorate


def _register_limit(limit: RouteLimit, view: Any) -> None:
    if hasattr(view, "_ninja_operation"):
        raise TypeError("put @limit(...) below Ninja's decorator, which routes to what it is given")
    if get_view_name(view).startswith("django.utils."):
        limit.view_names[None] = False
    elif method_name := find_bound_method_name(view):
        limit.view_names[method_name] = False
    else:
        record_view(limit, view)
    _registry.register(limit)
    if settings.configured:
        gate._get_opened()


def _wrap(limit: RouteLimit, view: Any) -> Callable[..., Any]:
    def enter(request: Any) -> tuple[DjangoGate, Stage, bool]:
        """The gate, the stage, and whether nothing else will finish the response."""
        if not hasattr(request, "META"):
            raise TypeError(
                "a limited function must take the request first; "
                "to limit a method, write @method_decorator(limit(...))"
            )
        app_gate, is_outermost = gate._get_opened(), not hasattr(request, "rate_limit")
        if is_outermost:
            app_gate.begin_request(unwrap_request(request))
            setattr(unwrap_request(request), UNFINISHED_GATE, app_gate)
        # Django finishes a routed request's response; a test may call the view directly.
        is_routed = getattr(request, "resolver_match", None) is not None
        return app_gate, _registry.get_stage(limit, app_gate), is_outermost and not is_routed

    def limited(request: Any, *args: Any, **kwargs: Any) -> Any:
        app_gate, stage, must_finish = enter(request)
        if not _try_defer(app_gate, stage, view, request):
            raise_if_denied(request, app_gate.check_stage(stage, request))
        try:
            result = view(request, *args, **kwargs)
        finally:
            request.rate_limit._commit_stage(stage)
        if must_finish and isinstance(result, HttpResponseBase):
            app_gate.finish_response(request.rate_limit, result)
        return result

    async def limited_async(request: Any, *args: Any, **kwargs: Any) -> Any:
        app_gate, stage, must_finish = enter(request)
        if not _try_defer(app_gate, stage, view, request):
            raise_if_denied(request, await app_gate.check_stage_async(stage, request))
        try:
            result = await view(request, *args, **kwargs)
        finally:
            request.rate_limit._commit_stage(stage)
        if must_finish and isinstance(result, HttpResponseBase):
            await app_gate.finish_response_async(request.rate_limit, result)
        return result

    _django_api.install_hooks()
    # An async view class has a plain `dispatch`, which `method_decorator` hands over in a partial.
    instance = getattr(getattr(view, "func", None), "__self__", None)
    is_async = iscoroutinefunction(view) or getattr(instance, "view_is_async", False)
    wrapper = functools.wraps(view)(limited_async if is_async else limited)
    limit.mark(wrapper)
    return wrapper
