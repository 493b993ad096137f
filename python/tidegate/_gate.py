"""What the adapters share: running a gate's stages, and the methods that every gate has."""

import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any, Literal, TypeAlias, TypedDict
from weakref import WeakValueDictionary

from tidegate._disconnect import RECEIVE, sleep_while_connected
from tidegate._limit import Duration, Key, Limit, OnDenied, OnStoreError
from tidegate._native import Decision, GateCore, Interface, RequestDecision, Stage, StoreError
from tidegate._records import DeniedClient, Stats
from tidegate._scopes import Declaration, Scope

# A WSGI `environ` or an ASGI `scope`.
Raw: TypeAlias = Any
_Network: TypeAlias = str | IPv4Address | IPv6Address | IPv4Network | IPv6Network

WSGI, ASGI, AIOHTTP = Interface.WSGI, Interface.ASGI, Interface.AIOHTTP
JSON = "application/json"
_APP_SCOPE = Scope("app")
_STORE_OPTIONS = ("name", "store", "max_keys", "max_memory", "timeout", "clock")


class GateOptions(TypedDict, total=False):
    """The keyword options of every gate."""

    limits: Iterable[Limit]
    """The limits over the whole application."""
    trusted_proxies: int | _Network | Iterable[_Network] | None
    """How many proxies are in front of the server, or their networks and `"unix"`."""
    client_address_header: str | None
    """The header in which `trusted_proxies` send the client's address, if not `X-Forwarded-For`."""
    ipv6_prefix: int | None
    """How many leading bits of an IPv6 address make one client: 56 unless set."""
    exempt_addresses: _Network | Iterable[_Network] | None
    """Addresses and networks that no limit applies to."""
    headers: bool | str | Iterable[str] | None
    """Any of `"ratelimit"`, `"x-ratelimit"` and `"draft-10"`: the first two unless set."""
    on_denied: OnDenied | None
    """Called with the request and the decision. It may return its own response."""
    enabled: bool
    """If false, options are checked but nothing is limited."""
    max_waiting: int | None
    """How many requests of a key may wait in a queue while each holds a worker: 1 unless set."""
    name: str | None
    """The application's name, which keeps its counts apart from others'. Redis needs one."""
    store: str | None
    """Where counts are kept: `TIDEGATE_STORE` or else `auto`, unless set."""
    max_keys: int | None
    """The most keys that a limit keeps on this host: 2,000,000 unless set."""
    max_memory: int | str | None
    """The most memory that the store uses on this host: bytes, or text such as `"256MiB"`."""
    on_store_error: OnStoreError | None
    """What to do when the store is down, slow or full: `local` unless set."""
    timeout: Duration | None
    """The longest that a request waits for a shared store: 0.25 seconds unless set."""
    clock: Callable[[], float] | Literal["host"] | None
    """For tests: a function that returns now, or `"host"` for `time.time`, patched or not."""


class AppGate:
    """One application's gate. A framework's subclass may override how callbacks are invoked.

    An adapter calls `core.enter` for each request, `admit` for each stage, `call_on_denied` on a
    denial, and then `apply_count_when` and the decision's `_merge_headers` on the response.
    """

    def __init__(
        self,
        options: GateOptions,
        declaration: Declaration,
        wrapped: object = None,
        *,
        core: GateCore | None = None,
        scope: Scope = _APP_SCOPE,
    ) -> None:
        """A gate in the `wrapped` app with the same store shares named budgets with this one."""
        self.options = options
        self.on_denied = options.get("on_denied")
        self.limits = _to_limit_list(options.get("limits"))
        self.core: GateCore = core or self._open_core(declaration, wrapped)
        self.is_remote = self.core.is_remote
        self.has_count_when = any(limit.count_when for limit in self.limits)
        self.early, self.late = self.core.add_stages(scope, self.limits)
        self.stages = [stage for stage in (self.early, self.late) if stage]
        self.needs_route = any(stage.needs_route for stage in self.stages)
        self.may_queue = any(stage.may_queue for stage in self.stages)

    def _open_core(self, declaration: Declaration, wrapped: object) -> GateCore:
        siblings = (
            gate.core
            for gate in _iter_app_gates(wrapped)
            if all(gate.options.get(name) == self.options.get(name) for name in _STORE_OPTIONS)
        )
        # A framework may build a middleware long after the application declared its limits.
        declarations = [vars(limit)["_declaration"] for limit in self.limits] or [declaration]
        texts = (
            value for limit in self.limits for value in vars(limit).values() if type(value) is str
        )
        group = declarations[0].assign_group((*(each.call_site for each in declarations), *texts))
        return GateCore(dict(self.options), next(siblings, None), group)

    def add_stage(self, scope: Scope, limit: Limit) -> Stage:
        stage = self.core.add_stage(scope, limit)
        self.has_count_when |= limit.count_when is not None
        self.needs_route |= stage.needs_route
        self.may_queue |= stage.may_queue
        return stage

    def admit(
        self,
        stage: Stage,
        interface: Interface,
        raw: Raw,
        request: Any,
        decision: RequestDecision,
        is_answered: bool = False,
    ) -> bool:
        """Charges the request and sleeps for its queue delay. Returns whether it may continue.

        The core reads `raw` in the format of `interface`, and callbacks receive `request`. If the
        application `is_answered` before `stage`, a callback may lack its inputs, and may raise.
        """
        callbacks = None
        if stage.has_callbacks:
            callbacks = stage.begin_callbacks(interface, raw, decision, is_answered)
            if callbacks is None:
                return True
            while (function := callbacks.next_function()) is not None:
                try:
                    callbacks.record_result(self.invoke(function, request))
                except Exception:
                    if not is_answered:
                        raise
                    callbacks.record_failure()
        route = self.find_route(raw, request) if stage.needs_route else ""
        delay = stage.check(interface, raw, decision, callbacks, route, True)
        if delay == 0 or (delay and sleep_while_connected(delay, raw)):
            return True
        if refund := decision._start_refund(delay is not None):
            # The core has logged the failure, and the request is denied either way.
            with contextlib.suppress(StoreError):
                refund.result()
        return False

    async def admit_async(
        self,
        stage: Stage,
        interface: Interface,
        raw: Raw,
        request: Any,
        decision: RequestDecision,
        is_answered: bool = False,
    ) -> bool:
        callbacks = None
        if stage.has_callbacks:
            callbacks = stage.begin_callbacks(interface, raw, decision, is_answered)
            if callbacks is None:
                return True
            while (function := callbacks.next_function()) is not None:
                try:
                    callbacks.record_result(await self.invoke_async(function, request))
                except Exception:
                    if not is_answered:
                        raise
                    callbacks.record_failure()
        route = self.find_route(raw, request) if stage.needs_route else ""
        if self.is_remote:
            delay = await stage.check_async(interface, raw, decision, callbacks, route)
        else:
            delay = stage.check(interface, raw, decision, callbacks, route, False)
        if delay == 0:
            return True
        is_admitted = False
        try:
            is_admitted = bool(delay and await self.sleep_while_connected(delay, raw, request))
        finally:
            # Django, and aiohttp with `handler_cancellation`, cancel the task on a disconnect.
            if not is_admitted and (refund := decision._start_refund(delay is not None)):
                with contextlib.suppress(StoreError):
                    await refund.result_async()
        return is_admitted

    async def sleep_while_connected(self, delay: float, raw: Raw, request: Any) -> bool:
        """Sleeps for `delay` seconds, and returns false as soon as the client has disconnected."""
        import asyncio  # Imported here so that a WSGI application does not load it.

        receive = raw.get(RECEIVE)
        return await (
            receive.sleep_while_connected(delay) if receive else asyncio.sleep(delay, True)
        )

    def find_route(self, raw: Raw, request: Any) -> str:
        """The pattern of the request's route, for `per_route`; empty if no route matches."""
        raise NotImplementedError

    def apply_count_when(self, decision: RequestDecision, response: Any) -> None:
        """Refunds each charge whose `count_when` returns false for `response`."""
        for condition in decision._take_conditions(self.core):
            is_counted = bool(self.invoke(condition.function, response))
            if settlement := condition.start_settlement(is_counted):
                settlement.result()

    async def apply_count_when_async(self, decision: RequestDecision, response: Any) -> None:
        for condition in decision._take_conditions(self.core):
            is_counted = bool(await self.invoke_async(condition.function, response))
            if settlement := condition.start_settlement(is_counted):
                await settlement.result_async()

    def call_on_denied(self, request: Any, decision: RequestDecision) -> Any:
        """The response of the denying limit's `on_denied`, or else of the gate's, or `None`."""
        on_denied = self._find_on_denied(decision)
        return on_denied and self.invoke(on_denied, request, decision)

    async def call_on_denied_async(self, request: Any, decision: RequestDecision) -> Any:
        on_denied = self._find_on_denied(decision)
        return on_denied and await self.invoke_async(on_denied, request, decision)

    def _find_on_denied(self, decision: RequestDecision) -> OnDenied | None:
        limit = decision._get_denying_limit()
        return None if limit is None else limit.on_denied or self.on_denied

    def invoke(self, function: Any, *args: Any) -> Any:
        result = function(*args)
        return self.resolve_awaitable(result) if hasattr(result, "__await__") else result

    async def invoke_async(self, function: Any, *args: Any) -> Any:
        result = function(*args)
        return await result if hasattr(result, "__await__") else result

    def resolve_awaitable(self, result: Awaitable[Any]) -> Any:
        """The value of an async callback's `result` for a request that has no event loop."""
        if isinstance(result, Coroutine):
            result.close()
        raise TypeError(f"a WSGI application cannot await {result!r}; give a plain function")


_gates_by_limits: WeakValueDictionary[tuple[Limit, ...], AppGate] = WeakValueDictionary()


def open_middleware_gate(options: GateOptions, wrapped: object) -> AppGate:
    """The gate of a WSGI or ASGI middleware.

    Some frameworks build a middleware once for each route, from the same arguments. Those that are
    built before the first request get one gate; a later one belongs to a new application.
    """
    limits = _to_limit_list(options.get("limits"))
    if any(limit.per_route for limit in limits):
        raise ValueError(
            "per_route needs a router, which WSGI and ASGI middleware cannot see; "
            "use the framework's own adapter, or one Limit for each path"
        )
    options = {**options, "limits": limits}
    app_gate = _gates_by_limits.get(tuple(limits))
    if not limits or app_gate is None or app_gate.core.has_served or app_gate.options != options:
        app_gate = AppGate(options, Declaration(), wrapped)
        _gates_by_limits[tuple(limits)] = app_gate
    return app_gate


def is_preflight(method: str, headers: Any) -> bool:
    """Whether a request is a CORS preflight. A browser sends none with credentials."""
    return (
        method == "OPTIONS"
        and "origin" in headers
        and "access-control-request-method" in headers
        and "authorization" not in headers
        and "cookie" not in headers
    )


async def await_result(result: Awaitable[Any]) -> Any:
    """Any awaitable as a coroutine function's call, for `async_to_sync`."""
    return await result


def _iter_app_gates(app: object) -> Iterator[AppGate]:
    """The gates in a middleware chain, where by convention each stores the next as `app`."""
    seen = set()
    while app is not None and id(app) not in seen:
        seen.add(id(app))
        if isinstance(app, GateMethods):
            yield app._get_current()
        app = getattr(app, "__dict__", {}).get("app")


def materialize_iterators(options: Any) -> Any:
    """`options` with each iterator as a list, since a second app would find it empty."""
    return {name: list(v) if isinstance(v, Iterator) else v for name, v in options.items()}


def _to_limit_list(limits: Any) -> list[Limit]:
    if limits is None:
        return []
    listed = (
        list(limits) if isinstance(limits, Iterable) and not isinstance(limits, str) else [limits]
    )
    for limit in listed:
        if not isinstance(limit, Limit):
            raise TypeError(f'limits must be a list like [Limit("100/minute")], not of {limit!r}')
    return listed


class GateMethods:
    """Reads and changes a gate's counts from outside a request."""

    _app_gate: AppGate

    def _get_current(self) -> AppGate:
        return self._app_gate

    def peek(self, name: str, key: Key, *, rule: str | None = None) -> Decision:
        """The status of `key` under the limit called `name`. It charges nothing.

        `key` is as a request gives it: an address, a header's value or a function's result.
        `rule` is needed where a function gives the limit's rule.
        """
        decision: Decision = self._get_current().core.peek(name, key, rule).result()
        return decision

    async def peek_async(self, name: str, key: Key, *, rule: str | None = None) -> Decision:
        """`peek` without blocking the event loop."""
        decision: Decision = await self._get_current().core.peek(name, key, rule).result_async()
        return decision

    def reset(self, name: str, key: Key) -> None:
        """Deletes the usage of `key` under the limit called `name`, and removes its ban."""
        self._get_current().core.reset(name, key).result()

    async def reset_async(self, name: str, key: Key) -> None:
        """`reset` without blocking the event loop."""
        await self._get_current().core.reset(name, key).result_async()

    def clear(self) -> None:
        """Deletes every key and counter. It is meant for tests."""
        self._get_current().core.clear().result()

    async def clear_async(self) -> None:
        """`clear` without blocking the event loop."""
        await self._get_current().core.clear().result_async()

    def stats(self) -> Stats:
        """The counters of all its limits, added up: a request under two limits counts twice."""
        return self._get_current().core.stats()

    def top_denied(self, count: int = 10) -> list[DeniedClient]:
        """Up to `count` of the keys that were denied most, most first."""
        return self._get_current().core.top_denied(count)

    def key_id(self, value: Key) -> str:
        """The digest by which logs show a header's value or a key function's result."""
        return self._get_current().core.key_id(value)

    def close(self) -> None:
        """Releases the store's connections and mappings."""
        self._get_current().core.close()
