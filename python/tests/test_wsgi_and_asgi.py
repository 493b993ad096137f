import asyncio
import socket
from contextlib import asynccontextmanager

import pytest
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient
from werkzeug import Client, Response

from tidegate import Limit, asgi, wsgi

START = {"type": "http.response.start", "status": 200}


def call_asgi(app, incoming=(), **scope):
    """What `app` sends when it is given the `incoming` messages."""
    sent, incoming = [], iter(incoming)

    async def receive():
        return next(incoming)

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "path": "/", "headers": [], "client": ["203.0.113.7", 9], **scope}
    asyncio.run(app(scope, receive, send))
    return sent


async def empty_app(scope, receive, send):
    await send(START)


def test_a_wsgi_stream_stays_lazy_and_is_closed():
    events = []

    def app(environ, start_response):
        start_response("200 OK", [("X-RateLimit-Limit", "upstream's")])
        try:
            yield b"one"
            events.append("ran on")
            yield b"two"
        finally:
            events.append("closed")

    response = Client(wsgi.RateLimitMiddleware(app, limits=[Limit("5/s")])).get()
    response.close()
    assert events == ["closed"]
    assert response.headers.getlist("X-RateLimit-Limit") == ["5"]


def test_wsgi_functions_get_the_environ_and_the_responses_start():
    limit = Limit(
        "1/hour",
        key=lambda environ: environ["QUERY_STRING"],
        count_when=lambda start: (start.status_code, start.headers["x-why"]) == (401, "password"),
    )
    failing = Response(status=401, headers={"X-Why": "password"})

    def app(environ, start_response):
        return (failing if environ["PATH_INFO"] == "/fail" else Response())(environ, start_response)

    gate = wsgi.RateLimitMiddleware(app, limits=[limit], on_denied=lambda *_: Response(status=418))
    paths = ["/?a", "/?a", "/fail?a", "/?a", "/?b"]
    assert [Client(gate).get(path).status_code for path in paths] == [200, 200, 401, 418, 200]


def test_an_async_skip_under_wsgi_is_an_error_and_not_true():
    async def skip(environ):
        return False

    with pytest.raises(TypeError, match="plain function"):
        Client(wsgi.RateLimitMiddleware(Response(), limits=[Limit("0/s", skip=skip)])).get()


def test_an_environ_that_is_used_again_gets_a_new_decision():
    gate = wsgi.RateLimitMiddleware(Response(), limits=[Limit("1/hour", name="all")])
    environ, statuses = {"REQUEST_METHOD": "GET", "REMOTE_ADDR": "203.0.113.7"}, []
    for _ in range(2):
        gate(environ, lambda status, headers: statuses.append(status))
    gate.reset("all", "203.0.113.7")
    gate(environ, lambda status, headers: statuses.append(status))
    assert statuses == ["200 OK", "429 Too Many Requests", "200 OK"]


def test_an_asgi_streams_chunks_pass_one_by_one_and_its_start_is_not_altered():
    chunks = [{"type": "http.response.body", "body": b"x", "more_body": more} for more in (1, 0)]

    async def app(scope, receive, send):
        for message in (START, *chunks):
            await send(message)

    start, *rest = call_asgi(asgi.RateLimitMiddleware(app, limits=[Limit("5/s")]))
    assert (b"ratelimit-remaining", b"4") in start["headers"]
    assert rest == chunks
    assert "headers" not in START


def test_lifespan_and_its_state_pass_through_uncounted():
    @asynccontextmanager
    async def lifespan(app):
        yield {"pool": "open"}

    def home(request):
        return PlainTextResponse(f"{request.state.pool} {request.state.rate_limit.remaining}")

    app = Starlette(routes=[Route("/", home)], lifespan=lifespan)
    app.add_middleware(asgi.RateLimitMiddleware, limits=[Limit("5/hour", key="global")])
    with TestClient(app) as client:
        assert [client.get("/").text for _ in range(2)] == ["open 4", "open 3"]


def test_stacked_middleware_share_the_budget_of_one_name():
    app = Starlette()
    for path in ("/a", "/b"):
        app.add_middleware(GZipMiddleware)
        app.add_middleware(asgi.RateLimitMiddleware, limits=[Limit("2/hour", name="n", path=path)])
    assert [TestClient(app).get(path).status_code for path in ("/a", "/a", "/b")] == [404, 404, 429]


def test_a_misspelt_option_in_add_middleware_stops_the_server(run_python):
    script = """
        import starlette.applications, tidegate.asgi, uvicorn
        app = starlette.applications.Starlette()
        app.add_middleware(tidegate.asgi.RateLimitMiddleware, trusted_proxy=1)
        try:
            uvicorn.run(app, host="127.0.0.1", port=0, limit_max_requests=0)
        except SystemExit as ending:
            print(ending.code)
    """
    ended = run_python(script)
    assert (ended.stdout, "unknown option 'trusted_proxy'" in ended.stderr) == ("3\n", True)


def test_a_websocket_handshake_counts_as_a_get_and_is_denied_as_the_server_allows():
    async def app(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept", "subprotocol": "chat"})

    gate = asgi.RateLimitMiddleware(app, limits=[Limit("1/hour", methods=["GET"])])

    def handshake(**extensions):
        return call_asgi(gate, [{"type": "websocket.connect"}], type="websocket", **extensions)[0]

    accepted = handshake()
    assert (accepted["subprotocol"], accepted["headers"][0]) == ("chat", (b"ratelimit-limit", b"1"))
    assert handshake()["type"] == "websocket.close"
    assert handshake(extensions={"websocket.http.response": {}})["status"] == 429


def test_a_second_header_line_makes_no_new_key():
    gate = asgi.RateLimitMiddleware(empty_app, limits=[Limit("1/hour", key="header:X-API-Key")])
    lines = [[(b"x-api-key", b"real"), [b"x-api-key", extra]] for extra in (b"1", b"2")]
    assert [call_asgi(gate, headers=each)[0]["status"] for each in lines] == [200, 429]


def test_every_forwarded_line_is_read_and_a_unix_socket_has_no_client():
    gate = asgi.RateLimitMiddleware(empty_app, limits=[Limit("0/s")], trusted_proxies="unix")
    lines = [(b"x-forwarded-for", b"6.6.6.6, \xff"), (b"x-forwarded-for", b"203.0.113.9")]
    call_asgi(gate, client=None, headers=lines)
    assert gate.top_denied()[0].key == "203.0.113.9"


def test_under_gevent_a_whole_queue_waits_since_it_holds_no_worker(on_each_store, run_python):
    script = """
        from gevent import monkey; monkey.patch_all()
        import gevent, tidegate.wsgi
        limits = [tidegate.Limit("50/s queue 5")]
        app = lambda environ, start: [b"reached"]
        gate = tidegate.wsgi.RateLimitMiddleware(app, limits=limits, clock=lambda: 0, **options)
        calls = [gevent.spawn(gate, {"REMOTE_ADDR": "::1"}, lambda *_: None) for _ in range(8)]
        print(sum(call.get() == [b"reached"] for call in calls))
    """
    assert run_python(script, on_each_store).stdout == "5\n"


@pytest.fixture(params=["wsgi", "asgi"])
def create_client(request):
    """Creates a function that sends a request `pass_count` times through one middleware."""

    def create(pass_count=1, **options):
        passes = []

        def select_app(final_app):
            passes.append(None)
            return gate if len(passes) % pass_count else final_app

        def dispatch_wsgi(environ, start_response):
            return select_app(Response())(environ, start_response)

        async def dispatch_asgi(scope, receive, send):
            await select_app(empty_app)(scope, receive, send)

        if request.param == "wsgi":
            gate = wsgi.RateLimitMiddleware(dispatch_wsgi, **options)
            return lambda: Client(gate).get().status_code
        gate = asgi.RateLimitMiddleware(dispatch_asgi, **options)
        return lambda: call_asgi(gate)[0]["status"]

    return create


@pytest.mark.parametrize(
    ("skip", "rule", "expected"),
    [
        (True, "5/s", ["skip"]),
        (False, None, ["skip", "rule"]),
        (False, "5/s", ["skip", "rule", "key", "cost"]),
    ],
)
def test_callbacks_run_in_order_until_one_excludes_the_limit(create_client, skip, rule, expected):
    calls = []

    def create_callback(name, result):
        return lambda request: calls.append(name) or result

    results = {"cost": 1, "key": "user", "rule": rule, "skip": skip}
    limit = Limit(**{name: create_callback(name, result) for name, result in results.items()})
    assert create_client(limits=[limit])() == 200
    assert calls == expected


@pytest.mark.parametrize("key", ["ip", lambda request: "user"], ids=["early", "late"])
def test_a_middleware_that_a_request_passes_twice_charges_once(create_client, key):
    get_status = create_client(pass_count=2, limits=[Limit("2/hour", key=key)])
    assert [get_status() for _ in range(3)] == [200, 200, 429]


@pytest.fixture
def on_stopped_redis():
    """Options for a Redis store whose port is bound but not listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield {"name": "app", "store": f"redis://127.0.0.1:{reserved.getsockname()[1]}"}


@pytest.mark.parametrize("policies", [("allow", "deny"), ("deny", "allow"), ("local", "deny")])
def test_joined_limits_keep_the_strictest_on_store_error(create_client, on_stopped_redis, policies):
    limits = [Limit("5/hour", name="api", on_store_error=policy) for policy in policies]
    assert create_client(limits=limits, **on_stopped_redis)() == 503


def test_a_wsgi_environ_with_a_type_variable_is_read_as_wsgi():
    """wsgiref copies the process's environment variables into each environ."""
    client = Client(wsgi.RateLimitMiddleware(Response(), limits=[Limit("1/hour")]))
    environs = [{"type": "http", "REMOTE_ADDR": f"203.0.113.{host}"} for host in (1, 2, 1)]
    assert [client.get(environ_base=each).status_code for each in environs] == [200, 200, 429]


@pytest.mark.parametrize("module", [wsgi, asgi])
def test_per_route_is_an_error_without_a_router(module):
    with pytest.raises(ValueError, match="per_route needs a router"):
        module.RateLimitMiddleware(empty_app, limits=[Limit("1/hour", per_route=True)])


def test_a_queued_request_keeps_its_body():
    chunks = [{"type": "http.request", "body": body, "more_body": True} for body in (b"a", b"b")]
    bodies = []

    async def read_body(scope, receive, send):
        bodies.append([(await receive())["body"] for _ in chunks])

    async def send_request(app):
        messages = asyncio.Queue()
        messages.put_nowait(chunks[0])
        # The second chunk arrives after the delay, while the queue's own read is pending.
        asyncio.get_running_loop().call_later(0.1, messages.put_nowait, chunks[1])
        await app({"type": "http", "path": "/", "headers": []}, messages.get, None)

    app = asgi.RateLimitMiddleware(read_body, limits=[Limit("50/s queue 5")], clock=lambda: 0)
    for _ in range(2):
        asyncio.run(send_request(app))
    assert bodies == [[b"a", b"b"]] * 2


def test_a_wsgi_client_that_disconnects_in_a_queue_frees_its_position():
    limits = [Limit("1/minute queue 3", name="queue", key="global")]
    app = wsgi.RateLimitMiddleware(Response(), limits=limits)
    assert Client(app).get().status_code == 200
    remaining = app.peek("queue", "global").remaining
    connection, client_connection = socket.socketpair()
    client_connection.close()
    with connection:
        response = Client(app).get(environ_overrides={"gunicorn.socket": connection})
    assert (response.status_code, response.json["retry_after"]) == (429, None)
    assert app.peek("queue", "global").remaining == remaining
