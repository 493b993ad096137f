"""The stored names of limits that have no `name`, and limits that are declared repeatedly."""

import gc
import sys
import time
import types

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from flask import Flask
from werkzeug import Client, Response

import tidegate.fastapi
from tidegate import Limit, wsgi
from tidegate._routes import RouteLimit
from tidegate.flask import Gate

APP_SOURCE = """
from flask import Flask
from tidegate import Limit
from tidegate.flask import Gate
app = Flask(__name__)
gate = Gate(app, limits=[Limit("0/hour", path="/closed")])
@app.get("/login")
@gate.limit("0/hour")
def login():
    return "ok"
"""


def get_statuses(app, path="/", request_count=3):
    return [Client(app).get(path).status_code for _ in range(request_count)]


def render_page():
    return "ok"


def create_flask_app(paths, options):
    app = Flask(__name__)
    gate = Gate(app, **options)
    for path in paths:
        app.add_url_rule(path, path, gate.limit("2/hour")(render_page))
    return Client(app)


def create_fastapi_app(paths, options):
    app = FastAPI()
    gate = tidegate.fastapi.Gate(app, **options)
    for path in paths:
        app.get(path, dependencies=[Depends(gate.limit("2/hour"))])(lambda: "ok")
    return TestClient(app)


@pytest.mark.parametrize("prefix", ["", "# A comment.\n\n"])
def test_a_view_and_the_app_keep_their_released_names(prefix, monkeypatch):
    module = types.ModuleType("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    exec(prefix + APP_SOURCE, vars(module))
    assert (
        get_statuses(module.app, "/login", 2) + get_statuses(module.app, "/closed", 1) == [429] * 3
    )
    names = [denied.limit for denied in module.gate.top_denied()]
    assert names == ["shop.login by ip #1", "app /closed by ip #1"]


@pytest.mark.parametrize("create_app", [create_flask_app, create_fastapi_app])
def test_workers_with_other_routes_in_another_order_share_each_routes_count(create_app, on_redis):
    workers = [create_app(paths, on_redis) for paths in (["/b"], ["/a", "/b"], ["/c", "/b", "/a"])]
    assert [worker.get("/b").status_code for worker in workers] == [200, 200, 429]
    assert [workers[index].get("/a").status_code for index in (1, 2, 1)] == [200, 200, 429]


def test_gates_from_one_helper_keep_their_counts_in_either_order(on_redis):
    def create_app(*rules):
        apps = {}
        for rule in rules:
            apps[rule] = wsgi.RateLimitMiddleware(Response(), limits=[Limit(rule)], **on_redis)
        return apps

    first = create_app("1/hour", "3/hour")
    assert get_statuses(first["3/hour"], request_count=2) == [200, 200]
    second = create_app("3/hour", "1/hour")
    assert get_statuses(second["1/hour"], request_count=2) == [200, 429]
    assert get_statuses(second["3/hour"], request_count=2) == [200, 429]


def test_a_factory_that_runs_twice_before_any_request_shares_a_store(on_redis):
    def create_app():
        return wsgi.RateLimitMiddleware(Response(), limits=[Limit("2/hour")], **on_redis)

    first, second = create_app(), create_app()
    assert get_statuses(first, request_count=1) + get_statuses(second, request_count=2) == [
        200,
        200,
        429,
    ]


def test_identical_limits_of_two_gates_on_redis_need_a_name(on_redis):
    first = wsgi.RateLimitMiddleware(Response(), limits=[Limit("2/hour")], **on_redis)
    with pytest.raises(ValueError, match="give each a name"):
        wsgi.RateLimitMiddleware(Response(), limits=[Limit("2/hour")], **on_redis)
    assert get_statuses(first) == [200, 200, 429]


def test_a_middleware_that_is_built_for_each_route_is_one_budget(on_each_store):
    options = {"limits": [Limit("2/hour")], **on_each_store}
    routes = [wsgi.RateLimitMiddleware(Response(), **options) for _ in range(3)]
    assert [Client(route).get().status_code for route in routes] == [200, 200, 429]


def test_a_middleware_that_is_built_after_a_request_starts_new_counts():
    limits = [Limit("2/hour")]
    first = wsgi.RateLimitMiddleware(Response(), limits=limits)
    assert get_statuses(first) == [200, 200, 429]
    assert get_statuses(wsgi.RateLimitMiddleware(Response(), limits=limits)) == [200, 200, 429]


@pytest.mark.parametrize("name", [None, "page"])
def test_a_limit_that_a_view_declares_is_one_limit_and_is_not_retained(name, on_each_store):
    app = Flask(__name__)
    gate = Gate(app, **on_each_store)

    @app.get("/<user>")
    def view(user):
        return gate.limit("2/hour", key=lambda request: user, name=name)(render_page)()

    assert get_statuses(app, "/a", 50) == [200] * 2 + [429] * 48
    assert get_statuses(app, "/b") == [200, 200, 429]
    assert [denied.count for denied in gate.top_denied()] == [48, 1]
    gc.collect()
    limits = [each for each in gc.get_objects() if type(each) is RouteLimit]
    assert [each for each in limits if each.registry is gate._registry] == []


def test_a_flask_routes_first_request_does_not_slow_with_the_number_of_routes():
    def time_first_requests(route_count):
        client = create_flask_app([f"/{index}" for index in range(route_count)], {})
        client.get("/0")
        durations = []
        for index in range(1, 20):
            start_time = time.process_time()
            assert client.get(f"/{index}").status_code == 200
            durations.append(time.process_time() - start_time)
        return min(durations)

    assert time_first_requests(2000) < 3 * time_first_requests(20)
