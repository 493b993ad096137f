"""Lazy imports that a fork cannot interrupt.

A child that is forked during another thread's import inherits the module's import lock with no
thread to release it, and deadlocks when it imports that module.
"""

import _thread
import os
import sys

# Bounded, since the importing thread may need a lock that the forking thread holds.
_FORK_TIMEOUT_SECONDS = 5

_import_lock = _thread.RLock()


def import_module(name: str) -> object:
    """Imports the module called `name`. A fork in another thread waits until that is done."""
    with _import_lock:
        __import__(name)
    return sys.modules[name]


def _acquire_before_fork() -> None:
    _import_lock.acquire(timeout=_FORK_TIMEOUT_SECONDS)


def _release_in_parent() -> None:
    if _import_lock._is_owned():  # type: ignore[attr-defined]
        _import_lock.release()


def _replace_in_child() -> None:
    global _import_lock
    _import_lock = _thread.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_before_fork,
        after_in_parent=_release_in_parent,
        after_in_child=_replace_in_child,
    )
