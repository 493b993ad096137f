"""One comparison's measurements, and what is derived from them."""

import json
import math
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Row:
    """Our cost and a peer's, one of each a round, in `unit`. Lower is better."""

    interface: str
    case: str
    peer: str
    unit: str
    ours: list[float]
    theirs: list[float]
    #: The least ratio that meets the goal.
    target: float | None = None
    #: The most that ours may cost, where the goal is not a ratio.
    ceiling: float | None = None

    @property
    def ratios(self) -> list[float]:
        """How many times better ours was in each round. An added cost can be lost in noise."""
        pairs = zip(self.ours, self.theirs, strict=True)
        return [theirs / ours if ours > 0 else math.inf for ours, theirs in pairs]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def is_missed(self) -> bool:
        if self.target is not None:
            return self.ratio < self.target
        return self.ceiling is not None and statistics.median(self.ours) > self.ceiling

    @property
    def verdict(self) -> str:
        outcome = "missed" if self.is_missed else "met"
        if self.target is not None:
            return f"{self.target:.3g}: {outcome}"
        return "" if self.ceiling is None else f"{self.ceiling:g} {self.unit}: {outcome}"

    def cells(self) -> list[str]:
        """The row as text, under `COLUMNS`."""
        return [
            self.interface,
            self.case,
            self.peer,
            f"{figure(statistics.median(self.ours))} {self.unit}",
            f"{figure(statistics.median(self.theirs))} {self.unit}",
            figure(self.ratio),
            extent(self.ratios) if self.ours[1:] else "",
            self.verdict,
        ]


COLUMNS = ["interface", "case", "beside", "ours", "theirs", "ratio", "spread", "target"]


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def extent(values: list[float]) -> str:
    return f"{figure(min(values))} to {figure(max(values))}"


def grouped(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    """The cases of each interface and peer."""
    cases: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        cases.setdefault((row.interface, row.peer), []).append(row)
    return cases


def summarise(rows: list[Row]) -> dict[tuple[str, str], tuple[float, float, float]]:
    """The geometric mean, least and greatest ratio over the cases of each interface and peer."""
    measurable = grouped([row for row in rows if 0 < row.ratio < math.inf])
    ratios = {pair: [row.ratio for row in cases] for pair, cases in measurable.items()}
    return {
        pair: (statistics.geometric_mean(cases), min(cases), max(cases))
        for pair, cases in ratios.items()
    }


def save(part: str, rows: list[Row]) -> None:
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{part}.json").write_text(json.dumps([asdict(row) for row in rows], indent=1))


def load(part: str) -> list[Row]:
    return [Row(**fields) for fields in json.loads((RESULTS / f"{part}.json").read_text())]
