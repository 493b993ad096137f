"""Draws docs/algorithms.svg: what each algorithm decides on the same requests."""

from pathlib import Path

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from tidegate import Limiter

RULES = {
    "sliding log": "5/10s",
    "fixed window": "5/10s fixed",
    "sliding counter": "5/10s counter",
    "token bucket": "5/10s burst 5",
    "leaky bucket": "5/10s queue 5",
}
# A burst across a window's edge, then one request a second.
ARRIVALS = [7.9 + 0.3 * step for step in range(14)] + list(range(13, 28))
SERVED = {"marker": "o", "color": "#1a7f64", "linestyle": ""}
DENIED = {"marker": "x", "color": "#c2410c", "linestyle": "", "markersize": 5}


def draw_row(axes: Axes, row: int, rule: str) -> None:
    limiter = Limiter(rule)
    for now in ARRIVALS:
        allowed, wait = limiter.allow("client", now)
        line = Line2D([now + wait if allowed else now], [row - (0.15 if allowed else -0.15)])
        line.set(**(SERVED if allowed else DENIED))
        axes.add_line(line)


def main() -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tidegate"})
    figure, axes = pyplot.subplots(figsize=(9, 3.6), layout="constrained")
    for row, rule in enumerate(RULES.values()):
        draw_row(axes, row, rule)
    axes.set_yticks(range(len(RULES)), [f"{name}\n{rule}" for name, rule in RULES.items()])
    axes.set(xlim=(7, 35), ylim=(len(RULES) - 0.5, -0.5), xlabel="seconds")
    axes.set_xticks([10, 20, 30])
    axes.grid(axis="x", color="#dddddd")
    keys = [Line2D([], []), Line2D([], [])]
    keys[0].set(label="served", **SERVED)
    keys[1].set(label="denied", **DENIED)
    figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False)
    axes.set_title("14 requests in four seconds, then one a second", loc="left")
    figure.savefig(Path(__file__).with_name("algorithms.svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
