from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.testclient import TestClient
from starlette import testclient
from starlette.websockets import WebSocketDisconnect

import tidegate
from tidegate import Limit
from tidegate.fastapi import Gate, RateLimitExceeded


def ok():
    return "ok"


@pytest.fixture
def app():
    app = FastAPI()
    app.get("/")(ok)
    return app


def statuses(app, path="/", times=3, **options):
    client = TestClient(app)
    return [client.get(path, **options).status_code for _ in range(times)]


def test_an_app_factory_leaks_no_counts_and_a_routers_limit_is_one_budget():
    gate = Gate()
    router = APIRouter(dependencies=[Depends(gate.limit("2/hour"))])
    router.get("/a")(ok)
    router.get("/b")(ok)
    for _ in range(2):
        app = FastAPI()
        app.include_router(router, prefix="/v1")
        gate.init_app(app)
        assert statuses(app, "/v1/a", 1) + statuses(app, "/v1/b", 2) == [200, 200, 429]


def test_key_rule_and_cost_come_from_the_apps_own_dependencies(app, on_each_store):
    gate, lookups = Gate(app, **on_each_store), []

    def user(x_user: Annotated[str, Header()]):
        lookups.append(x_user)
        return x_user

    async def plan(name: Annotated[str, Depends(user)]):
        return None if name == "staff" else "10/hour"

    def size(n: int):
        return n

    limit = gate.limit(Depends(plan), key=Depends(user), cost=Depends(size), name="tokens")

    @app.get("/chat", dependencies=[Depends(limit)])
    async def chat(request: Request, name: Annotated[str, Depends(user)]):
        await request.state.rate_limit.settle_async("tokens", 4)

    assert statuses(app, "/chat?n=5", headers={"X-User": "a"}) == [200, 200, 429]
    assert statuses(app, "/chat?n=50", headers={"X-User": "staff"}) == [200] * 3
    assert gate.peek("tokens", "a", rule="10/hour").remaining == 2
    assert len(lookups) == 6


def test_stages_surround_middleware_added_later_and_denials_have_cors_headers(app):
    Gate(app, limits=[Limit("3/hour"), Limit("1/hour", key=lambda request: request.state.user)])
    lookups = []

    @app.middleware("http")
    async def authenticate(request, call_next):
        request.state.user = request.query_params["user"]
        lookups.append(request.state.user)
        return await call_next(request)

    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    assert [statuses(app, f"/?user={user}", 1)[0] for user in "aab"] == [200, 429, 200]
    client = TestClient(app)
    denial = client.get("/?user=c", headers={"Origin": "https://shop.example"})
    assert (denial.status_code, denial.headers["Access-Control-Allow-Origin"]) == (429, "*")
    assert lookups == ["a", "a", "b"]


def test_the_schema_shows_429_on_just_the_limited_operations(app):
    limits = [Limit("1/s", path="/api/*", methods="POST"), Limit("1/s", shadow=True)]
    gate, router = Gate(app, limits=limits), APIRouter()
    router.get("/search", dependencies=[Depends(gate.limit("1/s"))])(ok)
    router.get("/{item}")(ok)
    router.post("/{item}")(ok)
    router.post("/health/live")(gate.exempt(lambda: "fine"))
    app.include_router(router, prefix="/api")
    paths = TestClient(app).get("/openapi.json").json()["paths"]
    limited = [(m, p) for p in paths for m in paths[p] if "429" in paths[p][m]["responses"]]
    assert limited == [("get", "/api/search"), ("post", "/api/{item}")]
    assert "parameters" not in paths["/api/search"]["get"]


def test_an_exempt_catch_all_does_not_exempt_an_earlier_route(app):
    gate, router = Gate(app, limits=[Limit("2/hour")]), APIRouter()
    router.get("/login")(ok)
    gate.exempt(router.get("/{page}")(lambda page: page))
    app.include_router(router, prefix="/site")
    assert statuses(app, "/site/login") == [200, 200, 429]
    assert statuses(app, "/site/about") == [200] * 3


@pytest.mark.parametrize("path", ["/", "/route"])
def test_a_429_handler_shapes_the_denial_unless_on_denied_has(app, path):
    async def on_denied(request, decision):
        return PlainTextResponse("own", 418) if "own" in request.query_params else None

    gate = Gate(app, limits=[Limit("0/hour", path="/", message="Later.")], on_denied=on_denied)
    app.get("/route", dependencies=[Depends(gate.limit("0/hour", message="Later."))])(ok)
    app.add_exception_handler(429, lambda request, error: JSONResponse(error.detail, 429))
    response = TestClient(app).get(path)
    assert (response.json(), response.headers["RateLimit-Limit"]) == ("Later.", "0")
    assert statuses(app, f"{path}?own", 1) == [418]


def test_a_mounted_apps_routes_use_the_parents_gate(app):
    def on_denied(request, decision):
        return PlainTextResponse("own", 418) if "own" in request.query_params else None

    gate, inner = Gate(app, limits=[Limit("2/hour")], on_denied=on_denied), FastAPI()
    inner.get("/closed", dependencies=[Depends(gate.limit("0/hour"))])(ok)
    inner.get("/health")(gate.exempt(lambda: "fine"))
    app.mount("/v1", inner)
    client = TestClient(app)
    assert client.get("/v1/closed").json()["error"] == "rate_limited"
    status_codes = [
        client.get(path).status_code for path in ("/v1/closed?own", "/v1/health", "/v1/no")
    ]
    assert status_codes == [418, 200, 429]


def test_routes_of_one_path_in_mounted_apps_count_apart_on_a_shared_store(app, on_redis):
    inner = FastAPI()
    app.get("/a", dependencies=[Depends(Gate(app, **on_redis).limit("2/hour"))])(ok)
    inner.get("/a", dependencies=[Depends(Gate(inner, **on_redis).limit("2/hour"))])(ok)
    app.mount("/v2", inner)
    assert statuses(app, "/a") + statuses(app, "/v2/a") == [200, 200, 429] * 2


def test_the_apps_handlers_get_a_key_functions_exception_and_a_denial_by_class(app):
    def user(request):
        if "user" not in request.query_params:
            raise HTTPException(401)
        return request.query_params["user"]

    Gate(app, limits=[Limit("1/hour", key=user)])
    app.add_exception_handler(RateLimitExceeded, lambda *_: PlainTextResponse("own", 418))
    assert statuses(app, times=1) + statuses(app, "/?user=a", 2) == [401, 200, 418]


def test_a_websocket_dependency_denies_the_handshake(app):
    gate = Gate(app)

    @app.websocket("/live", dependencies=[Depends(gate.limit("1/hour"))])
    async def live(socket: WebSocket):
        await socket.accept()
        await socket.send_text("hello")
        await socket.close()

    client = TestClient(app)
    with client.websocket_connect("/live") as socket:
        assert socket.receive_text() == "hello"
    with pytest.raises(WebSocketDisconnect) as denial, client.websocket_connect("/live"):
        pass
    if hasattr(testclient, "WebSocketDenialResponse"):
        assert (denial.value.status_code, denial.value.json()["error"]) == (429, "rate_limited")
    else:  # This Starlette can only close the handshake.
        assert denial.value.code == 1013


def test_a_limit_without_a_name_is_known_by_its_route(app):
    gate = Gate(app)
    app.get("/known/{item}", dependencies=[Depends(gate.limit("2/hour"))])(ok)
    assert statuses(app, "/known/1") == [200, 200, 429]
    assert gate.top_denied()[0].limit.startswith("GET /known/{item}")
    assert "GET /known/{item}" in tidegate.metrics()


def test_invalid_usage_fails_at_start_up(app):
    gate = Gate(app)
    with pytest.raises(TypeError, match=r"dependencies=\[Depends"):
        gate.limit("5/s")(ok)
    with pytest.raises(TypeError, match="cannot use Depends"):
        Limit("5/s", key=Depends(ok))
    with TestClient(app), pytest.raises(RuntimeError, match="has started"):
        Gate(app)


@pytest.mark.parametrize("key", ["ip", lambda request: "user"], ids=["early", "late"])
@pytest.mark.parametrize("prefix", ["", "/v1"], ids=["own", "mounted"])
def test_cors_behind_other_middleware_answers_preflights_and_marks_denials(app, key, prefix):
    Gate(app, limits=[Limit("1/hour", key=key)])
    api = FastAPI() if prefix else app
    api.get("/items")(ok)
    api.add_middleware(CORSMiddleware, allow_origins=["*"])
    app.add_middleware(GZipMiddleware)
    if prefix:
        app.mount(prefix, api)
    client, origin = TestClient(app), {"Origin": "https://shop.example"}
    for expected_status in (200, 429):
        headers = {**origin, "Access-Control-Request-Method": "GET"}
        assert client.options(f"{prefix}/items", headers=headers).status_code == 200
        response = client.get(f"{prefix}/items", headers=origin)
        allowed_origins = response.headers.get_list("Access-Control-Allow-Origin")
        assert (response.status_code, allowed_origins) == (expected_status, ["*"])


def test_a_middlewares_401_is_counted_and_replaced_by_the_429(app):
    Gate(app, limits=[Limit("2/hour", skip=lambda request: request.state.user.is_staff)])

    @app.middleware("http")
    async def authenticate(request, call_next):
        return PlainTextResponse("who?", 401)

    assert statuses(app) == [401, 401, 429]
    assert TestClient(app).get("/").json()["error"] == "rate_limited"


def test_a_denied_request_spends_no_tokens(app):
    gate = Gate(app)
    limits = [gate.limit("100/hour", key="global", cost=30, name="tokens"), gate.limit("1/hour")]
    app.get("/chat", dependencies=list(map(Depends, limits)))(ok)
    assert statuses(app, "/chat") == [200, 429, 429]
    assert gate.peek("tokens", "global").remaining == 70


def test_per_route_tells_apart_equal_patterns_under_two_mounts(app):
    gate, inner = Gate(app), FastAPI()
    inner.get("/{item}", dependencies=[Depends(gate.limit("1/hour", per_route=True))])(ok)
    app.mount("/v1", inner)
    app.mount("/v2", inner)
    assert [statuses(app, path, 1)[0] for path in ("/v1/a", "/v1/b", "/v2/a")] == [200, 429, 200]
