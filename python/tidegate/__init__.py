"""An exact, fast rate limiter for threads, workers and hosts.

Start at `Limiter`, or for a web application at the module named for its framework, such as
`tidegate.flask`.
"""

from tidegate._imports import import_module as _import_module
from tidegate._native import (
    Decision,
    FixedWindow,
    LeakyBucket,
    Limiter,
    RequestDecision,
    SlidingCounter,
    SlidingLog,
    StoreError,
    TokenBucket,
    __version__,
    key_id,
    metrics,
)

# These names need `typing`, which takes longer to import than all of the above.
_LAZY = {
    "DeniedClient": "_records",
    "DeniedKey": "_records",
    "GateOptions": "_gate",
    "Limit": "_limit",
    "RateLimiter": "_records",
    "RuleStatus": "_records",
    "Stats": "_records",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tidegate._gate import GateOptions
    from tidegate._limit import Limit
    from tidegate._records import DeniedClient, DeniedKey, RateLimiter, RuleStatus, Stats
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'tidegate' has no attribute {name!r}")
        return getattr(_import_module(f"tidegate.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Decision",
    "DeniedClient",
    "DeniedKey",
    "FixedWindow",
    "GateOptions",
    "LeakyBucket",
    "Limit",
    "Limiter",
    "RateLimiter",
    "RequestDecision",
    "RuleStatus",
    "SlidingCounter",
    "SlidingLog",
    "Stats",
    "StoreError",
    "TokenBucket",
    "__version__",
    "key_id",
    "metrics",
]
