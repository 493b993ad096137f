"""Where limits and gates are declared, which identifies the limits that have no name."""

import sys
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from types import FrameType
from typing import NamedTuple

from tidegate._native import ScopeGroup, take_has_served


class Scope(NamedTuple):
    """What the core derives a stored name from. It is the same in every worker."""

    name: str
    """A view's name, a route, or `"app"`."""
    is_complete: bool = True
    """Whether every worker has the same limits in it. If not, a stored name has the whole rule."""
    call_site: str | None = None
    """Marks a declaration that each request evaluates again. It is never stored."""


class _Startup:
    """The gates that a process declares between two periods of serving requests."""

    def __init__(self) -> None:
        self.build_counts: Counter[Hashable] = Counter()
        self.groups: defaultdict[int, ScopeGroup] = defaultdict(ScopeGroup)


_startup = _Startup()


class Declaration:
    """The application's call that is creating a limit or a gate."""

    def __init__(self) -> None:
        global _startup
        if take_has_served():
            _startup = _Startup()
        self._startup = _startup
        self.call_site = format_call_site(find_caller())

    def assign_group(self, signature: Hashable) -> ScopeGroup:
        """The group of a new gate, whose limits are distinguished from those of its other gates.

        An application that is built again, with an equal `signature` or after requests have been
        served, is like another worker: it gets a new group, and so the same stored names.
        """
        self._startup.build_counts[signature] += 1
        return self._startup.groups[self._startup.build_counts[signature]]


def find_caller() -> FrameType:
    """The innermost frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__package__") == "tidegate":
        frame = frame.f_back
    return frame


def iter_stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def format_call_site(frame: FrameType) -> str:
    """Text that identifies the call in `frame` within this process."""
    return f"{frame.f_code.co_filename!a}:{frame.f_code.co_firstlineno}:{frame.f_lasti}"


def format_function_name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
