"""Which requests are CORS preflights that no Flask view sees, and Flask-CORS's view decorator."""

from inspect import getclosurevars
from typing import Any

from flask import Request

from tidegate._gate import is_preflight
from tidegate._routes import iter_wrapped


def answers_options_itself(request: Request) -> bool:
    """Whether Flask answers the request without its view, and so without the view's limits."""
    rule = request.url_rule
    return request.method == "OPTIONS" and getattr(rule, "provide_automatic_options", False)


def is_answered_preflight(request: Request, view: Any) -> bool:
    """Whether the request is a preflight that Flask or `@cross_origin` answers for `view`."""
    if not is_preflight(request.method, request.headers):
        return False
    if answers_options_itself(request):
        return True
    decorator = _find_cross_origin(view)
    return decorator is not None and _get_options(decorator).get("automatic_options", True)


def add_cors_headers(response: Any, view: Any) -> Any:
    """`response` with the headers of the `@cross_origin` on `view`, which a denial bypasses."""
    decorator = _find_cross_origin(view)
    if decorator is None:
        return response
    cross_origin = decorator.__globals__["cross_origin"]
    options = {**_get_options(decorator), "automatic_options": False}
    return cross_origin(**options)(lambda: response)()


def _find_cross_origin(view: Any) -> Any:
    for function in iter_wrapped(view):
        if getattr(function, "__globals__", {}).get("__name__") == "flask_cors.decorator":
            return function
    return None


def _get_options(decorator: Any) -> Any:
    return getclosurevars(decorator).nonlocals["_options"]
