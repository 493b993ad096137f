"""Finds the routes, limits and CORS middleware of a FastAPI application."""

from collections.abc import Iterator
from typing import Any

from fastapi import routing
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Match

from tidegate._gate import is_preflight
from tidegate._routes import RouteLimit
from tidegate.asgi import Scope


def iter_routes(router: Any) -> Iterator[Any]:
    """The routes of an app, router or mount. Older FastAPI keeps included routers flat."""
    flatten = getattr(routing, "iter_route_contexts", iter)
    routes: Iterator[Any] = flatten(getattr(router, "routes", ()))
    return routes


def walk_routes(router: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Each route and mount at any depth, with its full path."""
    for route in iter_routes(router):
        path = prefix + (getattr(route, "path", None) or getattr(route, "host", None) or "")
        yield path, route
        yield from walk_routes(route, path)


def find_mount_path(root: Any, app: Any) -> str:
    """Where `app` is mounted under the router `root`; empty if it is not."""
    mounts = walk_routes(root, "")
    return next((path for path, each in mounts if getattr(each, "routes", None) is app.routes), "")


def match_routes(router: Any, scope: Scope) -> list[Any]:
    """The mounts that lead to the request's route, then that route if there is one."""
    for route in iter_routes(router):
        match, additions = route.matches(scope)
        if match is Match.FULL:
            return [route, *match_routes(route, {**scope, **additions})]
    return []


def find_limits(route: Any) -> set[RouteLimit]:
    limits, dependants = set(), [route.dependant] if getattr(route, "dependant", None) else []
    while dependants:
        dependant = dependants.pop()
        dependants += dependant.dependencies
        if limit := getattr(dependant.call, "_tidegate_limit", None):
            limits.add(limit)
    return limits


def select_cors(middleware: list[Middleware]) -> list[Any]:
    """The entries of `middleware` for `CORSMiddleware` and its subclasses."""
    entries: list[Any] = middleware
    classes = (entry for entry in entries if isinstance(entry.cls, type))
    return [entry for entry in classes if issubclass(entry.cls, CORSMiddleware)]


def find_mounted_cors(app: Any, scope: Scope) -> list[Any]:
    """The CORS middleware of the mounted applications that the request is routed through."""
    # Unlike the other routes, a mount is never in an included router.
    for mount in app.routes:
        if hasattr(getattr(mount, "app", None), "user_middleware"):
            match, additions = mount.matches(scope)
            if match is Match.FULL:
                inner = find_mounted_cors(mount.app, {**scope, **additions})
                return select_cors(mount.app.user_middleware) + inner
    return []


def is_answered_preflight(app: Any, scope: Scope) -> bool:
    """Whether the request is a preflight that a `CORSMiddleware` answers before any route."""
    if not is_preflight(scope["method"], Headers(scope=scope)):
        return False
    entries = select_cors(app.user_middleware) + find_mounted_cors(app, scope)
    # A subclass with its own `__call__` may pass the request on.
    return any(entry.cls.__call__ is CORSMiddleware.__call__ for entry in entries)
