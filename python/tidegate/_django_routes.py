"""Inspects a Django project's routes and views, including those of REST framework and Ninja."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from django.conf import settings
from django.urls import Resolver404, ResolverMatch, get_resolver
from django.utils import translation

from tidegate._routes import RouteLimit, get_view_name, iter_marked_limits, iter_wrapped


def resolve_request(request: Any) -> ResolverMatch | None:
    """The request's route, also before Django has resolved it; `None` for a 404."""
    match: ResolverMatch | None = request.resolver_match
    try:
        return match or get_resolver(getattr(request, "urlconf", None)).resolve(request.path_info)
    except Resolver404:
        return None


def iter_route_limits() -> Iterator[tuple[str, RouteLimit]]:
    """Each limit in the root URLconf, with its route, or for a method's limit with that method."""
    if not getattr(settings, "ROOT_URLCONF", None):
        return
    find_method_limits = functools.cache(_find_method_limits)
    patterns = get_resolver().url_patterns
    # A pattern's text depends on the active language, which differs between workers.
    with translation.override(settings.LANGUAGE_CODE):
        views = list(_iter_views("/", patterns))
    for route, view in views:
        view_class = getattr(view, "view_class", None) or getattr(view, "cls", None)
        method_limits = find_method_limits(view_class) if isinstance(view_class, type) else {}
        for (limit, _), method_name in method_limits.items():
            yield (f"{method_name} {route}" if "<" in method_name else method_name), limit
        # `as_view` copies the attributes of `dispatch`.
        for limit in iter_marked_limits(view):
            if (limit, "dispatch") not in method_limits:
                yield route, limit
        for method, handler in sorted(find_ninja_handlers(view).items()):
            yield from ((f"{method} {route}", limit) for limit in iter_marked_limits(handler))
        for method in getattr(view_class, "http_method_names", ()):
            handler = find_rest_framework_handler(view, method)
            for limit in iter_marked_limits(handler):
                if all(limit is not known for known, _ in method_limits):
                    yield route, limit


def _iter_views(prefix: str, patterns: Any) -> Iterator[tuple[str, Any]]:
    for entry in patterns:
        route = prefix + str(entry.pattern).removeprefix("^")
        if hasattr(entry, "url_patterns"):
            yield from _iter_views(route, entry.url_patterns)
        else:
            yield route, entry.callback


def _find_method_limits(view_class: type) -> dict[tuple[RouteLimit, str], str]:
    """For each limit and attribute name, the qualified name of the method that declares it."""
    found: dict[tuple[RouteLimit, str], str] = {}
    for base in reversed(view_class.__mro__):
        for name, method in vars(base).items():
            for limit in iter_marked_limits(method) if type(method) is FunctionType else ():
                found.setdefault((limit, name), f"{get_view_name(base)}.{name}")
    return found


def authenticates_inside(view: Any) -> bool:
    """Whether `view` is an API framework's entry point: its view function, `dispatch` or `run`."""
    if _is_rest_framework_class(getattr(view, "cls", None)):
        return True
    for layer in iter_wrapped(view):
        # `method_decorator` passes its bound method in a partial.
        instance = getattr(getattr(layer, "func", layer), "__self__", None)
        if _is_rest_framework_class(type(instance)):
            return bool(layer.__name__ == "dispatch")
        if getattr(layer, "__module__", None) == "ninja.operation":
            return True
    return False


def find_rest_framework_handler(view: Any, method: str) -> Any:
    """The view set's action or the `@api_view` function that handles the lower-case `method`."""
    view_class = getattr(view, "cls", None)
    if not _is_rest_framework_class(view_class):
        return None
    handler = getattr(view_class, getattr(view, "actions", {}).get(method, method), None)
    if getattr(handler, "__module__", None) == "rest_framework.decorators":
        return next(_iter_closure(handler), None)
    return handler


def find_ninja_handlers(view: Any) -> dict[str, Any]:
    """For each HTTP method, the function of the Ninja operation that `view` routes it to."""
    if getattr(view, "__module__", None) != "ninja.operation":
        return {}
    *_, innermost = iter_wrapped(view)
    # Older versions route to a method of the path's object, and newer ones to a closure over it.
    path_view = getattr(innermost, "__self__", None) or next(_iter_closure(innermost))
    operations = reversed(path_view.operations)
    return {method: each.view_func for each in operations for method in each.methods}


def _iter_closure(function: Any) -> Iterator[Any]:
    return (cell.cell_contents for cell in function.__closure__ or ())


def _is_rest_framework_class(candidate: Any) -> bool:
    base = getattr(sys.modules.get("rest_framework.views"), "APIView", None)
    return base is not None and isinstance(candidate, type) and issubclass(candidate, base)


def find_bound_method_name(view: Any) -> str | None:
    """The class and name of the method in `view`, if `method_decorator` bound it for a request."""
    for layer in _iter_inner_callables(view):
        method = layer.func if isinstance(layer, functools.partial) else None
        if inspect.ismethod(method) and hasattr(layer, "__wrapped__"):
            # The instance's class, since many inherit one `dispatch`.
            return f"{get_view_name(type(method.__self__))}.{method.__name__}"
    return None


def _iter_inner_callables(view: Any) -> Iterator[Any]:
    """`view`, then the callables inside it: a decorator without `wraps` has them in its closure."""
    found = [view]
    for layer in found:
        yield layer
        inner = (
            [layer.__wrapped__] if hasattr(layer, "__wrapped__") else _iter_closure_functions(layer)
        )
        found += [each for each in inner if each not in found]


def _iter_closure_functions(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            # Not `isinstance`, which would evaluate Django's lazy objects.
            if type(cell.cell_contents) in (FunctionType, functools.partial):
                yield cell.cell_contents
