"""One limit of a web application."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

from tidegate._native import RequestDecision, validate_limit
from tidegate._scopes import Declaration

_Result = TypeVar("_Result")
Function: TypeAlias = Callable[[Any], _Result | Awaitable[_Result]]
# A str, an int, bytes, an id such as a UUID or an ObjectId, or a tuple or list of these.
Key: TypeAlias = Hashable | Sequence[Any]
Duration: TypeAlias = float | timedelta | str
OnDenied: TypeAlias = Callable[[Any, RequestDecision], Any]
OnStoreError: TypeAlias = Literal["local", "allow", "deny", "raise"]

_PARAMETERS = {"count_when": ("response",), "on_denied": ("request", "decision")}


@dataclass(frozen=True, eq=False)
class Limit:
    """One budget for each key, over all the requests that it covers.

    `rule`, `key`, `cost` and `skip` may be functions of the framework's request, plain or async.
    """

    rule: str | Function[str | None]
    """Text such as `"100/minute"`, or a function that returns it, or `None` for no limit."""
    _: KW_ONLY
    key: str | Function[Key | None] = "ip"
    """`"ip"`, `"header:NAME"`, `"global"` or a function. Without a key the address counts."""
    cost: int | Function[int] = 1
    """What a request is charged."""
    name: str | None = None
    """Limits of one name share a budget. `peek`, `reset` and `settle` find a limit by it."""
    path: str | Collection[str] | None = None
    """What it covers, such as `"/login"` or `"/api/*"`: every path unless set."""
    methods: str | Collection[str] | None = None
    """What it covers, such as `["POST"]`: every method unless set. `GET` covers `HEAD`."""
    per_route: bool = False
    """Whether each route pattern has its own budget."""
    skip: Function[object] | None = None
    """If this is true of a request, the limit does not apply."""
    count_when: Function[object] | None = None
    """If this is false of the response, the charge is refunded."""
    shadow: bool = False
    """Count and log what would be denied, but deny nothing and set no headers."""
    ban: Duration | None = None
    """How long a key stays denied once this limit has denied it."""
    message: str | None = None
    """The `message` in the body of the 429."""
    on_denied: OnDenied | None = None
    """Called instead of the gate's `on_denied` when this limit denies."""
    on_store_error: OnStoreError | None = None
    """What to do when the store fails, overriding the gate's policy."""

    def __post_init__(self) -> None:
        if any(type(value).__name__ in ("Depends", "Security") for value in vars(self).values()):
            raise TypeError(
                "a Limit cannot use Depends(...), which runs only on routes; "
                "give a router dependencies=[Depends(gate.limit(...))]"
            )
        validate_limit(self)
        for name, value in vars(self).items():
            parameters = _PARAMETERS.get(name, ("request",))
            if callable(value) and not _accepts_arguments(value, len(parameters)):
                count = "one argument" if len(parameters) == 1 else "two arguments"
                raise TypeError(
                    f"the {name} function {value!r} must take {count}, "
                    f"the {' and the '.join(parameters)}"
                )
        vars(self)["_declaration"] = Declaration()


class LimitOptions(TypedDict, total=False):
    """The keyword options of `Limit` that are the same in every framework's `limit`."""

    name: str | None
    path: str | Collection[str] | None
    methods: str | Collection[str] | None
    per_route: bool
    skip: Function[object] | None
    count_when: Function[object] | None
    shadow: bool
    ban: Duration | None
    message: str | None
    on_denied: OnDenied | None
    on_store_error: OnStoreError | None


class DecoratorOptions(LimitOptions, total=False):
    """All the keyword options of `Limit`."""

    key: str | Function[Key | None]
    cost: int | Function[int]


def _accepts_arguments(function: Callable[..., object], count: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature to inspect.
        pass
    return True
