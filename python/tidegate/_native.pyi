from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, ClassVar, Literal, TypeAlias, TypedDict, final, type_check_only

from typing_extensions import Self, Unpack, disjoint_base

from tidegate._limit import Key, Limit
from tidegate._records import DeniedClient, DeniedKey, RuleStatus, Stats
from tidegate._scopes import Scope

__all__ = [
    "CallbackSequence",
    "Condition",
    "Decision",
    "FixedWindow",
    "GateCore",
    "Interface",
    "LeakyBucket",
    "Limiter",
    "Operation",
    "RequestDecision",
    "ScopeGroup",
    "SlidingCounter",
    "SlidingLog",
    "Stage",
    "StoreError",
    "TokenBucket",
    "WakeupSocket",
    "__version__",
    "key_id",
    "metrics",
    "take_has_served",
    "validate_limit",
]

__version__: str

_Duration: TypeAlias = float | timedelta | str

@type_check_only
class LimiterOptions(TypedDict, total=False):
    """A limiter's keyword options."""

    name: str | None
    """What its counts belong to. A shared store needs one."""
    store: str | None
    """`memory://`, `shm://NAME`, a Redis or Valkey URL, or `auto`, the default with a name."""
    max_keys: int | None
    max_memory: int | str | None
    """The most keys that a limit keeps on this host: 2,000,000 unless set."""
    on_store_error: Literal["local", "allow", "deny", "raise"] | None
    """The policy for when the store is down, slow or full: `local` unless set."""
    timeout: _Duration | None
    """The longest that a call waits for a shared store: 0.25 seconds unless set."""
    clock: Callable[[], float] | Literal["host"] | None
    """For tests: a function that returns now, or `"host"` for `time.time`, patched or not."""
    ban: _Duration | None
    """How long a key stays denied once a hit of it has been denied."""

@type_check_only
class Verdict(tuple[bool, float]):
    """`(allowed, seconds to wait)`. It is false when denied."""

    def __bool__(self) -> bool: ...

class StoreError(Exception):
    """The store is misconfigured, unreachable, damaged or full."""

    code: str
    """A stable name for the cause, such as `store_full`."""

@final
class Decision:
    """Whether a call is allowed, and the status of its key. It is false when denied.

    With several rules it describes the denying rule with the longest wait, else the rule with the
    least remaining.
    """

    @property
    def allowed(self) -> bool:
        """Whether the call is allowed."""
    @property
    def name(self) -> str | None:
        """The name of the limiter or limit, if it has one."""
    @property
    def limit(self) -> int:
        """The limit or capacity of the rule that this decision describes."""
    @property
    def remaining(self) -> int:
        """The largest cost that would be admitted right after this call."""
    @property
    def retry_after(self) -> float:
        """0 if allowed, else the seconds until the same call is admitted; `inf` if it never is."""
    @property
    def reset_after(self) -> float:
        """The seconds until the key is fully reset."""
    @property
    def delay(self) -> float:
        """The seconds to wait before doing the work: 0 except in a leaky bucket."""
    @property
    def degraded(self) -> bool:
        """Whether the store failed, so that `on_store_error` decided."""
    @property
    def rules(self) -> tuple[RuleStatus, ...]:
        """Each rule's status, in the order of the rule text."""
    def __bool__(self) -> bool: ...

@disjoint_base
class Limiter:
    """One rule over many keys, such as `Limiter("10/s; 1000/hour")`.

    Threads and tasks may share it. With a `name`, the workers of one server share its counts.
    Times are seconds; a duration may also be a `timedelta` or text like `"15m"`.
    """

    def __new__(cls, rule: str, **options: Unpack[LimiterOptions]) -> Self: ...
    def allow(self, key: Key, now: float | None = None, *, cost: int = 1) -> Verdict:
        """Charges `key` if `cost` fits. Returns `(allowed, seconds to wait)`, false when denied.

        The wait is the time until a retry passes if denied, else the delay in a leaky bucket.
        `now` is in seconds, as from `time.time()`; without it the limiter's clock is read.
        """
    async def allow_async(self, key: Key, now: float | None = None, *, cost: int = 1) -> Verdict:
        """`allow` without blocking the event loop."""
    def hit(
        self, key: Key, now: float | None = None, *, cost: int = 1, rule: str | None = None
    ) -> Decision:
        """Charges `key` if `cost` fits, and returns the full `Decision`.

        `rule` replaces the limiter's own in this call, as for a customer's plan.
        """
    async def hit_async(
        self, key: Key, now: float | None = None, *, cost: int = 1, rule: str | None = None
    ) -> Decision:
        """`hit` without blocking the event loop."""
    def peek(
        self, key: Key, now: float | None = None, *, cost: int = 1, rule: str | None = None
    ) -> Decision:
        """Whether a hit would pass, and the status of `key`. It charges nothing."""
    async def peek_async(
        self, key: Key, now: float | None = None, *, cost: int = 1, rule: str | None = None
    ) -> Decision:
        """`peek` without blocking the event loop."""
    def settle(self, key: Key, decision: Decision, cost: int, *, now: float | None = None) -> None:
        """Sets the actual cost of an admitted hit: less is refunded, and more becomes debt.

        Raises `ValueError` if `decision` was denied, is settled already, or is another key's.
        """
    async def settle_async(
        self, key: Key, decision: Decision, cost: int, *, now: float | None = None
    ) -> None:
        """`settle` without blocking the event loop."""
    def acquire(
        self,
        key: Key,
        timeout: _Duration | None = None,
        *,
        cost: int = 1,
        rule: str | None = None,
    ) -> Decision:
        """Waits for `key`'s turn, first come first served within this process.

        Returns a denial if the wait would exceed `timeout`. That charges nothing, nor does a wait
        that is cancelled or interrupted.
        """
    async def acquire_async(
        self,
        key: Key,
        timeout: _Duration | None = None,
        *,
        cost: int = 1,
        rule: str | None = None,
    ) -> Decision:
        """`acquire` without blocking the event loop."""
    def reset(self, key: Key, *, rule: str | None = None) -> None:
        """Deletes the usage of `key`, or only its usage under `rule`, and removes its ban."""
    async def reset_async(self, key: Key, *, rule: str | None = None) -> None:
        """`reset` without blocking the event loop."""
    def sweep(self, now: float | None = None) -> int:
        """Drops all expired keys now, and returns how many. Calls do this in small steps anyway."""
    def stats(self) -> Stats:
        """Its decision counters and its key count."""
    def top_denied(self, count: int = 10) -> list[DeniedKey]:
        """Up to `count` of the keys that were denied most, most first."""
    def close(self) -> None:
        """Releases connections and mappings. Later calls on a shared store raise `StoreError`."""
    @property
    def name(self) -> str | None:
        """Its name, if it was given one."""
    @property
    def rule(self) -> str:
        """Its rule, as text."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class FixedWindow(Limiter):
    """At most `limit` in each `window`, the windows aligned to the Unix epoch."""

    def __new__(cls, limit: int, window: _Duration, **options: Unpack[LimiterOptions]) -> Self: ...

class SlidingLog(Limiter):
    """Never more than `limit` in any `window`. Exact up to a limit of 10,000."""

    def __new__(cls, limit: int, window: _Duration, **options: Unpack[LimiterOptions]) -> Self: ...

class SlidingCounter(Limiter):
    """About `limit` in any `window`, estimated from this aligned window and the last."""

    def __new__(cls, limit: int, window: _Duration, **options: Unpack[LimiterOptions]) -> Self: ...

class TokenBucket(Limiter):
    """Bursts of up to `capacity`, refilled at `rate`: text like `"5/s"`, or a number a second."""

    def __new__(
        cls, capacity: int, rate: str | float, **options: Unpack[LimiterOptions]
    ) -> Self: ...

class LeakyBucket(Limiter):
    """A queue of up to `capacity` that leaves evenly at `rate`: each decision has a `delay`."""

    def __new__(
        cls, capacity: int, rate: str | float, **options: Unpack[LimiterOptions]
    ) -> Self: ...

@final
class RequestDecision:
    """The tightest decision about a request over all its stages. It is false when denied."""

    @property
    def allowed(self) -> bool:
        """Whether the request is allowed."""
    @property
    def status(self) -> int:
        """200 if allowed, 429 if denied, 503 if a store failed under `on_store_error="deny"`."""
    @property
    def name(self) -> str | None:
        """The name of the tightest limit, if it has one."""
    @property
    def limit(self) -> int | None:
        """The tightest rule's limit; `None` if no limit has applied."""
    @property
    def remaining(self) -> int | None:
        """What is left of it; `None` if no limit has applied."""
    @property
    def retry_after(self) -> float:
        """0 if allowed, else the seconds until the same request is admitted; `inf` if never."""
    @property
    def reset_after(self) -> float:
        """The seconds until all of the request's keys are fully reset."""
    @property
    def delay(self) -> float:
        """The seconds for which a queue has held the request."""
    @property
    def degraded(self) -> bool:
        """Whether a store failed, so that `on_store_error` decided."""
    @property
    def body(self) -> bytes:
        """The JSON body of the default denial response; empty if allowed."""
    def settle(self, name: str, cost: int) -> None:
        """Sets the actual cost for the limit called `name`: less is refunded, more becomes debt.

        It does nothing if that limit did not apply to the request. Raises `ValueError` if no limit
        has that name, or if it is settled already.
        """
    async def settle_async(self, name: str, cost: int) -> None:
        """`settle` without blocking the event loop."""
    def __bool__(self) -> bool: ...
    def _merge_headers(self, headers: Iterable[Any], as_bytes: bool) -> list[Any]: ...
    def _get_denying_limit(self) -> Limit | None: ...
    def _start_refund(self, is_disconnected: bool) -> Operation | None: ...
    def _commit_stage(self, stage: Stage) -> None: ...
    def _take_conditions(self, gate: GateCore) -> list[Condition]: ...

def metrics() -> str:
    """The counters of every limit in this process, in the Prometheus text format."""

def key_id(key: Key) -> str:
    """The digest by which logs show a limiter's key."""

# The rest serves this package's own modules.

@final
class WakeupSocket:
    def __new__(cls) -> Self: ...
    @property
    def fileno(self) -> int: ...
    def drain(self) -> list[int]: ...

@final
class Operation:
    @property
    def may_wait(self) -> bool: ...
    @property
    def poll_timeout(self) -> float | None: ...
    def poll(self, wakeup: WakeupSocket | None) -> Any: ...
    def cancel(self) -> bool: ...
    def result(self) -> Any: ...
    async def result_async(self) -> Any: ...

@final
class Interface:
    WSGI: ClassVar[Interface]
    ASGI: ClassVar[Interface]
    AIOHTTP: ClassVar[Interface]
    def __int__(self) -> int: ...

@final
class CallbackSequence:
    def next_function(self) -> Callable[[Any], Any] | None: ...
    def record_result(self, result: object) -> None: ...
    def record_failure(self) -> None: ...

@final
class Condition:
    @property
    def function(self) -> Callable[[Any], Any]: ...
    def start_settlement(self, is_counted: bool) -> Operation | None: ...

@final
class Stage:
    @property
    def has_callbacks(self) -> bool: ...
    @property
    def may_queue(self) -> bool: ...
    @property
    def needs_route(self) -> bool: ...
    def select_path_limits(self) -> Stage: ...
    def match_limits(self, interface: Interface, raw: Any) -> list[Limit]: ...
    def begin_callbacks(
        self, interface: Interface, raw: Any, decision: RequestDecision, is_answered: bool
    ) -> CallbackSequence | None: ...
    def check(
        self,
        interface: Interface,
        raw: Any,
        decision: RequestDecision,
        callbacks: CallbackSequence | None,
        route: str,
        is_blocking: bool,
    ) -> float | None: ...
    async def check_async(
        self,
        interface: Interface,
        raw: Any,
        decision: RequestDecision,
        callbacks: CallbackSequence | None,
        route: str,
    ) -> float | None: ...

@final
class ScopeGroup:
    def __new__(cls) -> Self: ...

@final
class GateCore:
    def __new__(
        cls, options: dict[str, Any], sibling: GateCore | None, group: ScopeGroup
    ) -> Self: ...
    @property
    def has_served(self) -> bool: ...
    @property
    def is_remote(self) -> bool: ...
    def add_stages(
        self, scope: Scope, limits: list[Limit]
    ) -> tuple[Stage | None, Stage | None]: ...
    def add_stage(self, scope: Scope, limit: Limit) -> Stage: ...
    def enter(self, storage: Any) -> RequestDecision: ...
    def peek(self, name: str, key: Key, rule: str | None) -> Operation: ...
    def reset(self, name: str, key: Key) -> Operation: ...
    def clear(self) -> Operation: ...
    def stats(self) -> Stats: ...
    def top_denied(self, count: int) -> list[DeniedClient]: ...
    def key_id(self, value: Key) -> str: ...
    def close(self) -> None: ...

def take_has_served() -> bool: ...
def validate_limit(limit: Limit) -> None: ...
