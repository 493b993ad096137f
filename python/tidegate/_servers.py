"""Finds the server that runs this process, and reads its application and addresses.

Only the server's running code counts as evidence. An environment variable would pass on to any
program that a worker starts, and a module may be imported without being used.
"""

import os
import sys

# Every `import tidegate` imports this module, so it loads nothing that Python has not already.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any, Literal

    # The running frames, by the name of their module.
    Frames = dict[str, list[FrameType]]
    Service = Literal["none", "transient", "test", "addresses", "named", "sockets"]

# The modules whose functions these servers pass to `multiprocessing` to run a worker.
_WORKER_MODULES = {
    "uvicorn._subprocess": "uvicorn",
    "hypercorn.asyncio.run": "Hypercorn",
    "hypercorn.trio.run": "Hypercorn",
    "granian.server.mp": "Granian",
}
# The modules of single-process servers, with the locals that hold their host and port.
_HOST_AND_PORT_LOCALS = {
    "aiohttp.web": ("host", "port"),
    "django.core.servers.basehttp": ("addr", "port"),
    "werkzeug.serving": ("hostname", "port"),
}
# A frame of one of these, in any thread, shows a server whose sockets the core must look up.
_SERVER_LOOP_MODULES = {"cheroot.server", "daphne.server", "granian.server.mt", "waitress.server"}
# These show a server only in the calling thread: a script may export metrics from another.
_REQUEST_HANDLER_MODULES = {
    "aiohttp.web_protocol",
    "eventlet.wsgi",
    "gevent.pywsgi",
    "grpc._server",
    "http.server",
    "hypercorn.app_wrappers",
    "sanic.app",
    "tornado.web",
    "uvicorn.protocols.http.h11_impl",
    "uvicorn.protocols.http.httptools_impl",
    "wsgiref.handlers",
}


class Role:
    """The fields of the core's `Role`. `values` holds the addresses, or the instance's name."""

    def __init__(
        self,
        service: "Service",
        values: "Iterable[str]" = (),
        entry_point: object = "",
        master: tuple[str, int] | None = None,
        program: str = "",
    ) -> None:
        self.service = service
        self.values = list(values)
        # A server that was given an object, not an import string, was started by the main script.
        self.entry_point = entry_point if isinstance(entry_point, str) else ""
        self.master = master
        self.program = program


def find_server(frames: "Frames", own_frames: "Frames") -> Role | None:
    """`frames` are those of every thread, and `own_frames` those of the calling one."""
    return (
        _find_uvicorn_worker(frames)
        or _find_hypercorn(frames)
        or _find_granian(frames)
        or _find_gunicorn(frames)
        or _find_uwsgi()
        or _find_mod_wsgi()
        or _find_celery(frames)
        or _find_uvicorn(frames)
        or _find_single_process_server(frames, own_frames)
    )


def _find_local(frames: "Frames", name: str, *modules: str) -> "Any":
    """The outermost value other than `None` of the local variable `name` in any of `modules`."""
    candidates = (frame for module in modules for frame in reversed(frames.get(module, [])))
    values = (frame.f_locals.get(name) for frame in candidates)
    return next((value for value in values if value is not None), None)


def _format_address(address: "Any") -> str:
    """`address` is a host and a port, or a Unix socket's path."""
    if isinstance(address, tuple):
        return f"{address[0] or ''}:{address[1]}"
    return os.path.abspath(os.fsdecode(address))


def _create_role(addresses: "list[Any]", entry_point: object, master: "Any" = None) -> Role:
    """Without `addresses`, as for an inherited descriptor, the core looks up the sockets."""
    service: Service = "addresses" if addresses else "sockets"
    return Role(service, map(_format_address, addresses), entry_point, master)


def _find_multiprocessing_master() -> tuple[str, int] | None:
    process = sys.modules.get("multiprocessing.process")
    if process is None or process.parent_process() is None:
        return None
    target = getattr(process.current_process(), "_target", None)
    name = _WORKER_MODULES.get(getattr(target, "__module__", ""))
    return (name, process.parent_process().pid) if name else None


def _find_uvicorn_worker(frames: "Frames") -> Role | None:
    return _find_uvicorn(frames) if "uvicorn._subprocess" in frames else None


def _find_uvicorn(frames: "Frames") -> Role | None:
    config = _find_local(frames, "config", "uvicorn._subprocess", "uvicorn.main")
    # Sockets that the application passes to `Server.run` replace the configured address.
    sockets = None if config else _find_local(frames, "sockets", "uvicorn.server")
    config = config or getattr(_find_local(frames, "self", "uvicorn.server"), "config", None)
    if config is None:
        return None
    if config.uds:
        addresses = [config.uds]
    elif config.fd is not None:
        addresses = []
    elif sockets and config.port != 0:
        addresses = [sock.getsockname() for sock in sockets if sock.fileno() >= 0]
    else:
        addresses = [(config.host, config.port)]
    return _create_role(addresses, config.app, _find_multiprocessing_master())


def _find_hypercorn(frames: "Frames") -> Role | None:
    config = _find_local(frames, "config", "hypercorn.asyncio.run", "hypercorn.trio.run")
    if config is None:
        return None
    binds = [bind for bind in config.bind if not bind.startswith("fd://")]
    values = [_format_address(bind[5:]) if bind.startswith("unix:") else bind for bind in binds]
    entry_point = getattr(config, "application_path", "")
    service: Service = "addresses" if values else "sockets"
    return Role(service, values, entry_point, _find_multiprocessing_master())


def _find_granian(frames: "Frames") -> Role | None:
    master = _find_multiprocessing_master()
    if master is None or master[0] != "Granian":
        return None
    loader = _find_local(frames, "callback_loader", "granian.server.mp")
    sock = _find_local(frames, "sock", "granian.server.mp")
    # On Linux each worker binds a TCP address itself, from a specification that pickles as a tuple.
    spec: Any = sock[0] if isinstance(sock, tuple) else None
    addresses = [spec.__getstate__()[:2]] if type(spec).__name__ == "SocketSpec" else []
    return _create_role(addresses, next(iter(getattr(loader, "args", ())), ""), master)


def _find_gunicorn(frames: "Frames") -> Role | None:
    # A worker is a fork of the master, so the master's calls are at the bottom of its stack.
    arbiter = _find_local(frames, "self", "gunicorn.arbiter")
    if arbiter is None:
        return None
    if getattr(arbiter, "pid", None) in (None, 0, os.getpid()):
        return Role("transient")
    addresses = arbiter.cfg.address
    if arbiter.systemd or any(isinstance(address, int) for address in addresses):
        # The sockets were inherited, so the configuration does not have their addresses.
        addresses = [listener.cfg_addr for listener in arbiter.LISTENERS]
    entry_point = getattr(arbiter.app, "app_uri", "")
    return _create_role(addresses, entry_point, ("gunicorn", arbiter.pid))


def _find_uwsgi() -> Role | None:
    uwsgi = sys.modules.get("uwsgi")
    if uwsgi is None or not isinstance(getattr(uwsgi, "masterpid", None), type(len)):
        return None

    def read_options(*names: str) -> list[str]:
        values = [uwsgi.opt.get(name, []) for name in names]
        lists = [value if isinstance(value, list) else [value] for value in values]
        return [os.fsdecode(item) for items in lists for item in items]

    # Without a master, the first worker starts the others.
    pid = uwsgi.masterpid() or (os.getppid() if uwsgi.worker_id() > 1 else os.getpid())
    socket_options = [name for name in uwsgi.opt if name.endswith("socket")]
    # An HTTPS address is followed by its certificate, and "=0" refers to a shared socket.
    addresses = [text.partition(",")[0] for text in read_options("http", "https", *socket_options)]
    addresses = [address for address in addresses if not address.startswith("=")]
    entry_point = ",".join(read_options("module", "wsgi", "wsgi-file", "file", "mount", "callable"))
    service: Service = "addresses" if addresses else "sockets"
    return Role(service, addresses, entry_point, ("uWSGI", pid), os.getcwd())


def _find_mod_wsgi() -> Role | None:
    group = getattr(sys.modules.get("mod_wsgi"), "process_group", None)
    if not isinstance(group, str):
        return None
    # A daemon has no listening socket, and `application_group` may come from the Host header.
    # Apache's configuration file, which sets the ports, distinguishes its instances instead.
    try:
        with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
            words = os.fsdecode(file.read()).split("\0")
    except OSError:
        words = []
    paths = [words[index + 1] for index, word in enumerate(words[:-1]) if word in ("-d", "-f")]
    program = os.path.join(os.getcwd(), group or "apache")
    return Role("named", [f"mod_wsgi {paths}"], "", ("mod_wsgi", os.getppid()), program)


def _find_celery(frames: "Frames") -> Role | None:
    worker = _find_local(frames, "self", "celery.worker.worker")
    app = getattr(worker, "app", None)
    if app is None:
        return None
    # Only the prefork pool has a master. Its children are forks, with its calls on their stacks.
    pid = getattr(sys.modules["billiard.process"].current_process(), "_parent_pid", None)
    # A rotated password must not change the identity.
    broker = str(app.conf.broker_url).rpartition("@")[2]
    name = f"Celery {broker} {app.conf.task_default_queue}"
    master = ("Celery", pid) if pid else None
    return Role("named", [name], app.main, master, os.path.join(os.getcwd(), "celery"))


def _find_single_process_server(frames: "Frames", own_frames: "Frames") -> Role | None:
    # `flask run` and `django-admin` are launchers, so the main script is not the application.
    flask_app = _find_local(frames, "app", "flask.cli")
    entry_point = getattr(flask_app, "import_name", "")
    if "django.core.servers.basehttp" in frames:
        entry_point = os.environ.get("DJANGO_SETTINGS_MODULE", "")
    for module, names in _HOST_AND_PORT_LOCALS.items():
        if module in frames:
            host, port = (_find_local(frames, name, module) for name in names)
            is_known = isinstance(port, int) and isinstance(host, str | None)
            return _create_role([(host, port)] if is_known else [], entry_point)
    if not _SERVER_LOOP_MODULES.isdisjoint(frames):
        return Role("sockets")
    if _REQUEST_HANDLER_MODULES.isdisjoint(own_frames):
        return None
    # aiohttp's test client runs a real server in this process.
    return Role("transient" if "aiohttp.test_utils" in sys.modules else "sockets")
