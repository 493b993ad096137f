"""How everything is measured: the contenders take turns, on the same keys in random order."""

import gc
import json
import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from socket import inet_ntoa
from tempfile import NamedTemporaryFile
from typing import Any

from tests.support import ROOT

#: A quick run shows that the benchmarks work. Its figures mean nothing and are not saved.
QUICK = bool(os.environ.get("QUICK"))
#: Another seed gives keys that nothing was tuned on.
SEED = int(os.environ.get("SEED") or 1)
ROUNDS = 1 if QUICK else 7


def scaled(count: int) -> int:
    return max(count // 100, 1) if QUICK else count


def each_key(shape: str, count: int) -> Iterator[str]:
    """Distinct keys in random order: `addresses`, `UUIDs` or `200-byte keys`."""
    start = random.Random(SEED).getrandbits(128)
    # Multiplying by an odd number permutes the low bits, so no key repeats.
    numbers = ((start + n) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128 for n in range(count))
    if shape == "addresses":
        return (inet_ntoa((number % 2**32).to_bytes(4, "big")) for number in numbers)
    if shape == "UUIDs":
        return (str(uuid.UUID(int=number)) for number in numbers)
    return (f"{number:032x}".rjust(200, "k") for number in numbers)


@contextmanager
def key_file(shape: str, count: int) -> Iterator[str]:
    """The path of a file of such keys, one a line, for Node to read."""
    with NamedTemporaryFile("w") as file:
        file.writelines(f"{key}\n" for key in each_key(shape, count))
        file.flush()
        yield file.name


def traffic(keys: Sequence[str], calls: int) -> list[str]:
    """`calls` keys drawn at random, as new strings laid out in the order of their use."""
    return [key.encode().decode() for key in random.Random(SEED).choices(keys, k=calls)]


def time_calls(call: Callable[[Any], object], arguments: Iterable[Any]) -> float:
    """Nanoseconds a call, the loop included."""
    batch = list(arguments)
    start = time.perf_counter_ns()
    for argument in batch:
        call(argument)
    return (time.perf_counter_ns() - start) / len(batch)


def alternate(
    contenders: Mapping[str, Callable[[], float]], rounds: int = ROUNDS, *, warm_up: bool = True
) -> dict[str, list[float]]:
    """Each contender's cost in each round. The order reverses from round to round."""
    costs: dict[str, list[float]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(rounds + warm_up):
        for name in order:
            # Nobody pays for the garbage or the background timer of the one before.
            gc.collect()
            time.sleep(0.02)
            costs[name].append(contenders[name]())
        order.reverse()
    return {name: samples[warm_up:] for name, samples in costs.items()}


def run_node(script: str, **settings: object) -> Any:
    """What a script of benches/node prints, given `settings`. Each gets a fresh JIT and heap."""
    command = ["node", "--expose-gc", f"benches/node/{script}.mjs"]
    return _json_from([*command, json.dumps({"rounds": ROUNDS, **settings})])


def run_python(module: str, **settings: object) -> Any:
    """What a module of benches/apps prints, given `settings`."""
    return _json_from([sys.executable, "-m", f"benches.apps.{module}", json.dumps(settings)])


def _json_from(command: list[str]) -> Any:
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def require(condition: object, failure: str) -> None:
    """Stops the run if a contender is not doing the work that its figure would claim."""
    if not condition:
        raise RuntimeError(failure)
