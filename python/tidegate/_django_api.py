"""Django REST framework and Django Ninja, which authenticate inside the view.

A stage with callbacks is deferred on their views, and checked right after that authentication.
"""

import functools
import sys
from typing import Any

from tidegate._django_gate import (
    PENDING_DENIAL,
    check_deferred,
    check_deferred_async,
    unwrap_request,
)
from tidegate._versions import require_min_version


def install_hooks() -> None:
    """Hooks the authentication of each of the two frameworks that the project has imported."""
    if "rest_framework.views" in sys.modules:
        _hook_rest_framework()
    if "ninja.operation" in sys.modules:
        _hook_ninja()


@functools.cache
def _hook_rest_framework() -> None:
    require_min_version("djangorestframework")
    view_class = sys.modules["rest_framework.views"].APIView
    initial, handle_exception = view_class.initial, view_class.handle_exception

    @functools.wraps(initial)
    def initial_limited(self: Any, request: Any, *args: Any, **kwargs: Any) -> None:
        try:
            initial(self, request, *args, **kwargs)
        except Exception:
            check_deferred(request, is_answered=True)
            raise
        check_deferred(request, is_answered=False)

    def handle_exception_limited(self: Any, error: Exception) -> Any:
        _raise_pending_denial(self.request)
        return handle_exception(self, error)

    view_class.initial, view_class.handle_exception = initial_limited, handle_exception_limited


@functools.cache
def _hook_ninja() -> None:
    require_min_version("django-ninja")
    module, api_class = sys.modules["ninja.operation"], sys.modules["ninja"].NinjaAPI
    on_exception = api_class.on_exception
    run_checks, run_checks_async = module.Operation._run_checks, module.AsyncOperation._run_checks

    def run_checks_limited(self: Any, request: Any) -> Any:
        rejection = run_checks(self, request)
        check_deferred(request, is_answered=rejection is not None)
        return rejection

    async def run_checks_limited_async(self: Any, request: Any) -> Any:
        rejection = await run_checks_async(self, request)
        await check_deferred_async(request, is_answered=rejection is not None)
        return rejection

    def on_exception_limited(self: Any, request: Any, error: Exception) -> Any:
        _raise_pending_denial(request)
        return on_exception(self, request, error)

    api_class.on_exception = on_exception_limited
    module.Operation._run_checks = run_checks_limited
    module.AsyncOperation._run_checks = run_checks_limited_async


def _raise_pending_denial(request: Any) -> None:
    """Keeps a denial from the framework's exception handlers, which would log it as an error."""
    if denial := vars(unwrap_request(request)).get(PENDING_DENIAL):
        raise denial
