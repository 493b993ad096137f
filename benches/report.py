"""Turns the saved rows into the tables of docs/performance.md and the chart beside it."""

import re
import statistics
from pathlib import Path

from benches.rows import COLUMNS, Row, extent, figure, grouped, load, summarise

PARTS = {
    "rust": "Rust calls",
    "python": "Python calls",
    "node": "Node calls",
    "verbs": "Other verbs and start-up",
    "middleware": "Time added to a request",
    "redis": "Redis",
    "shm": "Shared memory",
    "workers": "Four workers under wrk",
    "memory": "Memory a key",
    "pauses": "Slowest call",
}
DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- benchmark tables -->", "<!-- end of benchmark tables -->"
CHARTED = ("rust", "python", "node", "middleware", "redis")
#: An interface with more cases than this beside one peer gets one line, and then its misses.
MOST_LISTED = 6


def overview(rows: list[Row]) -> list[str]:
    """Many cases as one line: the geometric mean of their ratios, and the range of each figure."""
    first = rows[0]
    mean, *ends = summarise(rows)[first.interface, first.peer]
    judged = [row for row in rows if row.verdict]
    met = sum(not row.is_missed for row in judged)
    return [
        first.interface,
        f"**all {len(rows)} cases**",
        first.peer,
        f"{extent([statistics.median(row.ours) for row in rows])} {first.unit}",
        f"{extent([statistics.median(row.theirs) for row in rows])} {first.unit}",
        f"**{figure(mean)}**",
        extent(ends),
        f"met in {met} of {len(judged)}",
    ]


def table(rows: list[Row]) -> str:
    lines = [COLUMNS, ["---"] * len(COLUMNS)]
    for cases in grouped(rows).values():
        if len(cases) > MOST_LISTED and any(row.verdict for row in cases):
            lines += [overview(cases), *(row.cells() for row in cases if row.is_missed)]
        else:
            lines += [row.cells() for row in cases]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write_tables(parts: dict[str, list[Row]], page: Path) -> None:
    """Replaces what lies between the page's two markers, adding them at its end if need be."""
    sections = [f"### {PARTS[part]}\n\n{table(rows)}" for part, rows in parts.items()]
    block = "\n\n".join([START, *sections, END])
    text = page.read_text() if page.exists() else "# Performance\n"
    text, found = re.subn(f"{START}.*{END}", lambda _: block, text, flags=re.DOTALL)
    page.write_text(text if found else f"{text}\n{block}\n")


def write_chart(rows: list[Row], picture: Path) -> None:
    """One bar for each interface and rival: the mean over its cases, and their range."""
    # Imported here, so that its memory and threads are not in the process that measures.
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rivals = [row for row in rows if not row.peer.startswith(("our ", "a bare"))]
    bars = summarise([row for row in rivals if row.unit != "%"])
    chart = Figure(figsize=(9, 1 + 0.32 * len(bars)), layout="constrained")
    axes = chart.subplots()
    for place, (mean, least, greatest) in enumerate(bars.values()):
        axes.barh(place, mean - 1, left=1, height=0.6, color="#2a7f9e" if mean >= 1 else "#c0563b")
        axes.hlines(place, least, greatest, color="#222222", linewidth=1)
        end = (max(greatest, 1), place)
        axes.annotate(f"{figure(mean)}x", end, (5, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(bars)), [f"{interface} vs {peer}" for interface, peer in bars])
    axes.invert_yaxis()
    axes.axvline(1, color="#222222", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.margins(x=0.08)
    axes.set_xlabel("times faster (bar: geometric mean of the cases; line: their range)")
    axes.spines[["top", "right"]].set_visible(False)
    # The same rows give the same file.
    with rc_context({"svg.hashsalt": "tidegate", "svg.fonttype": "none"}):
        chart.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    saved = {part: load(part) for part in PARTS}
    DOCS.mkdir(exist_ok=True)
    write_tables(saved, DOCS / "performance.md")
    write_chart([row for part in CHARTED for row in saved[part]], DOCS / "performance.svg")
