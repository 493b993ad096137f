"""Importing, forking, leaking and exiting."""

import ast
import importlib
import inspect

import pytest

from tests.support import ROOT

RESIDENT = """
    import os
    def resident():
        with open("/proc/self/statm") as statm:
            _, pages, of_files, *_ = map(int, statm.read().split())
            return (pages - of_files) * os.sysconf("SC_PAGE_SIZE")
    def handles():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))
"""


def test_importing_and_deciding_load_nothing_heavy(run_python):
    script = """
        import sys
        before = set(sys.modules)
        import tidegate
        tidegate.Limiter("0/s").allow("k")
        loaded = set(sys.modules) - before - {"atexit"}
        print([name for name in loaded if not name.startswith("tidegate")])
    """
    assert run_python(script).stdout == "[]\n"


def test_the_plain_adapters_need_no_framework(run_python):
    run_python("""
        import sys, tidegate.asgi, tidegate.wsgi
        assert not {"flask", "werkzeug", "starlette", "django", "aiohttp"} & set(sys.modules)
    """)


def test_calls_in_a_subinterpreter_do_not_deadlock(on_each_store, run_python):
    """mod_wsgi runs an application in a subinterpreter by default."""
    calls = f"""
import tidegate
limiter = tidegate.Limiter("2/hour", **{on_each_store!r})
print(limiter.hit(1).allowed, limiter.allow("1")[0], limiter.allow(1)[0], flush=True)
print(tidegate.Limiter("1/hour", name="auto").hit("k").allowed, flush=True)
try:
    limiter.hit("k", cost=-1)
except ValueError as error:
    print(error.code, flush=True)
"""
    script = """
        import _testcapi, faulthandler
        faulthandler.dump_traceback_later(60, exit=True)
        assert _testcapi.run_in_subinterp(options) == 0
    """
    assert run_python(script, calls).stdout == "True True False\nTrue\ninvalid_count\n"


def test_a_fork_while_other_threads_decide_never_hangs_the_child(on_each_store, run_python):
    script = """
        import asyncio, itertools, os, signal, sys, threading, tidegate
        limiter = tidegate.Limiter("3/hour; 1000/day log", max_keys=5000, **options)
        sys.setswitchinterval(1e-5)
        stop = threading.Event()

        def decide():
            for key in itertools.cycle(range(500)):
                limiter.allow(key)
                if stop.is_set():
                    return

        async def decide_async():
            while not stop.is_set():
                await asyncio.gather(*map(limiter.hit_async, range(8)))

        work = [decide, decide, lambda: asyncio.run(decide_async())]
        threads = [threading.Thread(target=each) for each in work]
        asyncio.run(limiter.hit_async("k"))
        for thread in threads:
            thread.start()
        try:
            for child in range(25):
                if (pid := os.fork()) == 0:
                    signal.alarm(60)
                    decisions = [limiter.hit(key) for key in range(0, 500, 10)]
                    decisions.append(asyncio.run(limiter.hit_async(f"child {child}")))
                    tidegate.metrics()
                    os._exit(not decisions[-1] or any(each.degraded for each in decisions))
                assert os.waitpid(pid, 0)[1] == 0
        finally:
            stop.set()
    """
    run_python(script, on_each_store)


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("tidegate._asyncio", "asyncio.run(limiter.hit_async('k'))"),
        ("tidegate._records", "limiter.stats()"),
        ("tidegate._limit", "tidegate.Limit"),
    ],
)
def test_a_fork_during_another_threads_first_call_does_not_deadlock(module, call, run_python):
    script = f"""
        import asyncio, os, signal, sys, threading, time, tidegate
        limiter, is_importing = tidegate.Limiter("3/hour"), threading.Event()

        def pause_import(event, arguments):
            if event == "exec" and arguments[0].co_filename.endswith("{module[9:]}.py"):
                is_importing.set()
                time.sleep(0.2)

        sys.addaudithook(pause_import)
        threading.Thread(target=lambda: {call}).start()
        assert is_importing.wait(30)
        if os.fork() == 0:
            signal.alarm(30)
            {call}
            os._exit(0)
        assert os.wait()[1] == 0
    """
    run_python(script)


def test_children_of_a_preloading_parent_share_one_exact_limit(on_redis, run_python):
    script = """
        import os, tidegate
        limiter = tidegate.Limiter("100/hour", **options)
        admitted = int(limiter.hit("k").allowed)
        for _ in range(4):
            if os.fork() == 0:
                os._exit(sum(limiter.hit("k").allowed for _ in range(60)))
        print(admitted + sum(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(4)))
    """
    assert run_python(script, on_redis).stdout == "100\n"


def test_a_process_exits_cleanly_with_calls_in_flight(on_redis, run_python):
    script = """
        import asyncio, threading, time, tidegate
        limiter = tidegate.Limiter("1/hour", **options)

        def block():
            while True:
                limiter.peek("k")

        async def flood():
            while True:
                await asyncio.gather(*map(limiter.peek_async, range(16)))

        limiter.hit("k")
        for work in (block, lambda: asyncio.run(flood()), lambda: limiter.acquire("k")):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """
    run_python(script, on_redis)


def test_closed_event_loops_leave_no_descriptors(on_redis, run_python):
    script = """
    import asyncio, gc, tidegate
    limiter = tidegate.Limiter("1000/hour", **options)
    for _ in range(3):
        asyncio.run(limiter.hit_async("k"))
    gc.disable()
    before = handles()
    for _ in range(100):
        asyncio.run(limiter.hit_async("k"))
    assert handles()[0] <= before[0] + 2, (before, handles())
    """
    run_python(RESIDENT + script, on_redis)


@pytest.mark.parametrize("limiters", [3_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_making_and_dropping_limiters_leaks_nothing(limiters, run_python):
    script = """
    import tidegate
    def churn(numbers):
        for number in numbers:
            limiter = tidegate.TokenBucket(1, "1/hour", name=f"n{number}", clock=lambda: 0)
            limiter.hit("k"), limiter.allow("k")
    churn(range(1000))
    before, held = resident(), handles()
    churn(range(1000, 1000 + options))
    # Room for one 64 KiB step of the heap, but not for one small allocation a limiter.
    assert resident() - before < 80_000 and handles() == held, resident() - before
    assert "n1000" not in tidegate.metrics()
    """
    run_python(RESIDENT + script, limiters)


def test_results_are_not_leaked(run_python):
    run_python("""
        import contextlib, sys, tidegate
        limiter = tidegate.Limiter("1/hour", name="n")
        def decide():
            [(limiter.allow("k"), limiter.hit(7).rules) for _ in range(2000)]
            [limiter.allow("\\ud800") for _ in range(2000)]
            for _ in range(2000):
                with contextlib.suppress(TypeError):
                    limiter.allow("k", "noon")
        decide()
        before = sys.getallocatedblocks()
        decide()
        assert sys.getallocatedblocks() - before < 500
    """)


@pytest.mark.parametrize(
    "module", ["", ".flask", ".fastapi", ".django", ".aiohttp", ".wsgi", ".asgi"]
)
def test_every_public_name_has_a_docstring(module):
    module = importlib.import_module(f"tidegate{module}")
    public = {name: getattr(module, name) for name in module.__all__ if name[0] != "_"}
    for name, value in list(public.items()):
        if inspect.isclass(value):
            members = {k: v for k, v in vars(value).items() if k[0] != "_" and inspect.isroutine(v)}
            public |= {f"{name}.{member}": each for member, each in members.items()}
    assert [name for name, value in public.items() if not value.__doc__] == []


def test_the_stubs_document_every_public_name():
    import tidegate

    stub = ast.parse((ROOT / "python/tidegate/_native.pyi").read_text())
    public = [node for node in stub.body if getattr(node, "name", None) in tidegate.__all__]
    members = [
        node for each in public for node in each.body if getattr(node, "name", "_")[0] != "_"
    ]
    assert len(members) > 30
    assert [node.name for node in public + members if not ast.get_docstring(node)] == []
