"""Runs the named parts, or all of them, and prints and saves their rows."""

import argparse
import importlib

from benches import report
from benches.method import QUICK
from benches.rows import figure, save, summarise


def run(part: str) -> None:
    print(f"\n== {part}: {report.PARTS[part]}", flush=True)
    rows = []
    for row in importlib.import_module(f"benches.parts.{part}").measure():
        rows.append(row)
        interface, case, peer, ours, theirs, ratio, spread, verdict = row.cells()
        print(
            f"{ratio:>6}x {spread:<14} {interface}; {case}: {ours}, {peer} {theirs}"
            + (f"  [target {verdict}]" if verdict else ""),
            flush=True,
        )
    for (interface, peer), (mean, least, greatest) in summarise(rows).items():
        if least < greatest:
            print(f"{figure(mean):>6}x {'geometric mean':<14} {interface} beside {peer}")
    if not QUICK:
        save(part, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(report.PARTS))
    parts = parser.parse_args().parts or list(report.PARTS)
    if unknown := [part for part in parts if part not in report.PARTS]:
        parser.error(f"no part is named {unknown[0]!r}; choose from {', '.join(report.PARTS)}")
    print("A ratio is the peer's cost over ours: the median of the rounds, then their range.")
    for part in parts:
        run(part)


main()
