"""A limiter in its own process: it reads JSON commands and writes results, one a line."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def start_limiter_process(python_path, **options):
    """Yields a function that runs a command on the `tidegate` package in `python_path`."""
    command = [sys.executable, __file__, json.dumps(options)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    env = {**os.environ, "PYTHONPATH": str(python_path)}
    with subprocess.Popen(command, env=env, **pipes) as process:

        def run_command(*arguments):
            print(json.dumps(arguments), file=process.stdin)
            return json.loads(process.stdout.readline())

        yield run_command


def serve_commands():
    import tidegate

    limiter = tidegate.Limiter("1/s", **json.loads(sys.argv[1]))

    def count_admitted(key, rule, count):
        return sum(limiter.hit(key, rule=rule).allowed for _ in range(count))

    commands = {
        "hit": count_admitted,
        "settle": lambda key, rule, estimate, cost: limiter.settle(
            key, limiter.hit(key, cost=estimate, rule=rule), cost
        ),
        "remaining": lambda key, rule: limiter.peek(key, rule=rule).remaining,
        "reset": limiter.reset,
        "path": lambda: tidegate.__file__,
    }
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(commands[name](*arguments)), flush=True)


if __name__ == "__main__":
    serve_commands()
