"""The rules, keys and traffic that the Python and Node calls are timed on."""

from dataclasses import dataclass

from benches.method import each_key, scaled

WINDOW = 3600
ALGORITHMS = {
    "fixed window": "{limit}/hour fixed",
    "plain rule": "{limit}/hour",
    "sliding log": "{limit}/hour log",
    "sliding counter": "{limit}/hour counter",
    "token bucket": "{limit}/hour burst {limit}",
    "leaky bucket": "{limit}/hour queue {limit}",
}


@dataclass(frozen=True)
class Case:
    algorithm: str
    count: int = 10_000
    shape: str = "addresses"
    allowed: bool = True
    threads: int = 1

    @property
    def limit(self) -> int:
        """A limit that the run never reaches, or one that its warm-up has used up."""
        if not self.allowed:
            return 1
        return 10**9 if self.count == 1 else 1000

    @property
    def rule(self) -> str:
        return ALGORITHMS[self.algorithm].format(limit=self.limit)

    def keys(self) -> list[str]:
        return list(each_key(self.shape, scaled(self.count)))

    def __str__(self) -> str:
        keys = "1 key" if self.count == 1 else f"{self.count:,} {self.shape}"
        threads = f", {self.threads} threads" if self.threads > 1 else ""
        return f"{self.algorithm}, {keys}, {'allowed' if self.allowed else 'denied'}{threads}"


# Every algorithm on the usual traffic; then other traffic on the algorithm that all peers have,
# and on the one that a rule gets by default.
CASES = [Case(algorithm) for algorithm in ALGORITHMS] + [
    case
    for algorithm in ("fixed window", "plain rule")
    for case in (
        Case(algorithm, count=1),
        Case(algorithm, count=1_000_000),
        Case(algorithm, shape="UUIDs"),
        Case(algorithm, shape="200-byte keys"),
        Case(algorithm, allowed=False),
    )
]
