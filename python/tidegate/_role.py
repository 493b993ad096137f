"""Reports this process's role to the `auto` store: its program, and the server that runs it."""

import os
import sys

from tidegate import _servers
from tidegate._servers import Role

# Every `import tidegate` imports this module, so it loads nothing that Python has not already.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

    from tidegate._servers import Frames

_TEST_RUNNER_MODULES = {
    "_pytest.config",
    "django.test.runner",
    "unittest.case",
    "unittest.loader",
    "unittest.main",
    "unittest.suite",
}
_TEST_CLIENT_MODULES = {
    "django.test.client",
    "httpx._transports.asgi",
    "httpx._transports.wsgi",
    "starlette.testclient",
    "webtest.app",
    "werkzeug.test",
}


def detect_role() -> Role | None:
    """`None` while a worker is importing its application, so that its role is not yet known."""
    frames = _group_by_module(_iter_frames(list(sys._current_frames().values())))
    own_frames = _group_by_module(_iter_frames([sys._getframe()]))
    role = _servers.find_server(frames, own_frames)
    if role is None:
        if _is_starting(frames):
            return None
        role = Role("none" if _TEST_CLIENT_MODULES.isdisjoint(frames) else "transient")
    if not _TEST_RUNNER_MODULES.isdisjoint(frames):
        role.service = "test"
    role.program = role.program or _locate_program(role.entry_point)
    return role


def _is_starting(frames: "Frames") -> bool:
    process = sys.modules.get("multiprocessing.process")
    is_being_spawned = process is not None and hasattr(process.current_process(), "_inheriting")
    return is_being_spawned or "celery.app.utils" in frames


def _locate_program(entry_point: str) -> str:
    """The top-level module or package of `entry_point`, or else the main script."""
    package = entry_point.partition(":")[0].partition(".")[0]
    main = sys.modules.get("__main__")
    if package in ("", "__main__"):
        path = getattr(main, "__file__", None) or ""
        # A REPL has no file, and an installed launcher runs any project in the working directory.
        is_launcher = "site-packages" in path or os.path.dirname(path) == _get_scripts_directory()
        if is_launcher or not os.path.exists(path):
            return os.path.join(os.getcwd(), _get_launcher_name(path))
        return os.path.realpath(path)
    module = sys.modules.get(package)
    path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    # Unloaded, as in a server's hook, it is taken to be in the working directory.
    path = os.path.dirname(path) if path and path.endswith("__init__.py") else path
    return os.path.realpath((path or package).removesuffix(".py"))


def _get_scripts_directory() -> str:
    return os.path.dirname(sys.executable or os.devnull)


def _get_launcher_name(path: str) -> str:
    """`flask` for both `bin/flask` and `flask/__main__.py`, and `main` if there is no file."""
    path = os.path.dirname(path) if path.endswith("__main__.py") else path
    return os.path.basename(path) if os.path.exists(path) else "main"


def _group_by_module(frames: "Iterator[FrameType]") -> "Frames":
    groups: Frames = {}
    for frame in frames:
        groups.setdefault(str(frame.f_globals.get("__name__")), []).append(frame)
    return groups


def _iter_frames(top_frames: "list[FrameType | None]") -> "Iterator[FrameType]":
    """The stacks under `top_frames`, and those of the greenlets that led to the running one."""
    module = sys.modules.get("greenlet")
    greenlet = module.getcurrent() if module else None
    while greenlet is not None:
        top_frames.append(greenlet.gr_frame)
        greenlet = greenlet.parent
    for frame in top_frames:
        while frame is not None:
            yield frame
            frame = frame.f_back
