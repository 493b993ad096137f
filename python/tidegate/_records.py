"""The plain values that limiters report, and the protocol that they follow."""

from typing import Literal, NamedTuple, Protocol, runtime_checkable


@runtime_checkable
class RateLimiter(Protocol):
    """Anything with a limiter's `allow`: for annotations, and for test doubles."""

    def allow(self, key: str, now: float, /) -> tuple[bool, float]:
        """Charges `key` at `now` if that fits. Returns `(allowed, seconds to wait)`."""
        ...


class RuleStatus(NamedTuple):
    """A key's status under one rule."""

    limit: int
    """The rule's limit or capacity."""
    remaining: int
    """The largest cost that this rule would admit now."""
    retry_after: float
    """0 if the call fits this rule, else the seconds until it does."""
    reset_after: float
    """The seconds until the key is fully reset under this rule."""


class Stats(NamedTuple):
    """What a limiter or gate has done: in all workers on shared memory, else in this process."""

    allowed: int
    """Calls that were admitted."""
    denied: int
    """Hits that were denied."""
    would_deny: int
    """Hits that a shadow limit would have denied."""
    keys: int
    """Keys held on this host. Keys in Redis are not counted."""
    evictions: int
    """States that were left out of the cache that the `local` fallback starts from."""
    store_errors: int
    """Calls that `on_store_error` had to decide."""
    store: Literal["memory", "shm", "redis"]
    """The kind of store in use."""
    overflows: int
    """Calls that were decided on a shared or merged count, at `max_keys` or `max_memory`."""


class DeniedKey(NamedTuple):
    """A key and how often it was denied."""

    key: str
    """The key; past 96 bytes, its start."""
    count: int  # type: ignore[assignment]  # It hides `tuple.count`, which is unused.
    """Its denials: exact while few keys are denied, and never too high."""


class DeniedClient(NamedTuple):
    """A key that one of a gate's limits denied, or that a shadow limit would have."""

    limit: str
    """The limit's name, or else where it was declared."""
    key: str
    """An address, `global`, a key function's result, or the `key_id` of a header's value."""
    count: int  # type: ignore[assignment]  # It hides `tuple.count`, which is unused.
    """Its denials: exact while few keys are denied, and never too high."""
