import functools
import gc
import ipaddress
import logging
import uuid
import weakref

import pytest
from flask import Blueprint, Flask, Response, g, request
from flask.views import MethodView
from werkzeug.middleware.proxy_fix import ProxyFix

from tidegate import Limit
from tidegate.flask import Gate
from tidegate.wsgi import RateLimitMiddleware


@pytest.fixture
def app():
    app = Flask(__name__)
    app.add_url_rule("/", "home", lambda: "home")
    return app


def statuses(app, path="/", times=3, **options):
    client = app.test_client()
    return [client.open(path, **options).status_code for _ in range(times)]


def passing(view):
    return functools.wraps(view)(lambda **arguments: view(**arguments))


def test_an_app_factory_leaks_no_counts():
    gate, pages = Gate(limits=[Limit("3/hour", name="all")]), Blueprint("pages", __name__)
    pages.add_url_rule("/", "home", gate.limit("2/hour")(lambda: "home"))

    def create_app():
        app = Flask(__name__)
        gate.init_app(app)
        app.register_blueprint(pages)
        return app

    first, second = create_app(), create_app()
    assert statuses(first) == [200, 200, 429]
    assert statuses(second, times=1) == [200]
    assert gate.peek("all", "127.0.0.1").remaining == 2
    with first.app_context():
        assert gate.peek("all", "127.0.0.1").remaining == 0
        gate.clear()
    assert statuses(first) == [200, 200, 429]
    collected = weakref.ref(first)
    del first
    gc.collect()
    assert collected() is None


@pytest.mark.parametrize("gate_first", [True, False])
@pytest.mark.parametrize(
    "order",
    [
        "limit route",
        "route limit",
        "limit other route",
        "other limit route",
        "route other limit",
        "route limit other",
        "loose route limit",
        "limit loose route",
        "limit route loose",
    ],
)
def test_every_order_of_decorators_limits_once(app, order, gate_first):
    gate = Gate(app if gate_first else None)
    decorators = {
        "limit": gate.limit("2/hour"),
        "loose": gate.limit("9/hour"),
        "route": app.route("/page"),
        "other": passing,
    }

    def page():
        return "page"

    for name in reversed(order.split()):
        page = decorators[name](page)
    if not gate_first:
        gate.init_app(app)
    assert statuses(app, "/page", method="OPTIONS") == [200] * 3
    assert statuses(app, "/page", 2) == [200, 200]
    assert gate.stats().allowed == (4 if "loose" in order else 2)
    assert statuses(app, "/page", 1) == [429]


@pytest.mark.parametrize("init_first", [True, False])
@pytest.mark.parametrize("name", [None, "api"])
def test_limits_that_a_factory_declares_are_that_apps_alone(init_first, name):
    gate, pages = Gate(limits=map(Limit, ["6/hour"])), Blueprint("pages", __name__)
    pages.add_url_rule("/", "home", lambda: "home")

    def create_app(limit):
        app = Flask(__name__)
        if init_first:
            gate.init_app(app)
        gate.limit(f"{limit}/hour", name=name)(pages)
        app.register_blueprint(pages)
        if not init_first:
            gate.init_app(app)
        return app

    apps = {limit: create_app(limit) for limit in (1, 3, 9)}
    for limit, app in apps.items():
        if name:
            with app.app_context():
                assert gate.peek(name, "127.0.0.1").limit == limit
        assert statuses(app, times=8).count(200) == min(limit, 6)


def test_a_helpers_limits_all_apply_in_every_app():
    gate, pages = Gate(), Blueprint("pages", __name__)
    pages.add_url_rule("/", "home", lambda: "home")
    for rule in ("2/hour", "9/day"):
        gate.limit(rule, name=rule)(pages)
    for _ in range(2):
        app = Flask(__name__)
        gate.init_app(app)
        app.register_blueprint(pages)
        assert gate.peek("9/day", "127.0.0.1").remaining == 9
        assert statuses(app) == [200, 200, 429]


def test_a_decorated_function_is_charged_for_each_call_in_one_request(app):
    gate = Gate(app)
    send_message = gate.limit("9/hour", name="messages")(lambda: "sent")
    app.add_url_rule("/send", "send", lambda: send_message() + send_message())
    assert statuses(app, "/send", 1) == [200]
    assert gate.peek("messages", "127.0.0.1").remaining == 7


def test_headers_can_be_turned_off(app):
    Gate(app, limits=[Limit("1/hour")], headers=False)
    assert not [name for name, _ in app.test_client().get("/").headers if "RateLimit" in name]
    assert statuses(app, times=1) == [429]


def test_address_limits_run_before_hooks_and_function_limits_after_them(app):
    lookups, users = [], Blueprint("users", __name__)
    app.before_request(lambda: lookups.append("app"))
    Gate(app, limits=[Limit("3/hour"), Limit("1/hour", key=lambda request: g.user)])
    users.before_request(lambda: setattr(g, "user", uuid.UUID(int=int(request.args["user"]))))
    users.add_url_rule("/me", "me", lambda: "me")
    app.register_blueprint(users)
    assert [statuses(app, f"/me?user={user}", 1)[0] for user in "1123"] == [200, 429, 200, 429]
    assert len(lookups) == 3


def test_a_blueprints_limit_is_one_budget_over_its_nested_routes(app):
    gate, outer, inner = Gate(app), Blueprint("outer", __name__), Blueprint("inner", __name__)
    outer.add_url_rule("/a", "a", lambda: "a")
    inner.add_url_rule("/b", "b", lambda: "b")
    outer.register_blueprint(inner)
    app.register_blueprint(outer)
    gate.limit("2/hour")(outer)
    assert statuses(app, "/a", 1) + statuses(app, "/b", 2) == [200, 200, 429]
    assert statuses(app) == [200] * 3


def test_a_blueprints_address_limit_counts_requests_that_its_hook_rejects(app):
    private = Gate(app).limit("2/hour")(Blueprint("private", __name__))
    private.before_request(lambda: ("who?", 401))
    private.add_url_rule("/me", "me", lambda: "me")
    app.register_blueprint(private)
    assert statuses(app, "/me") == [401, 401, 429]


@pytest.mark.parametrize(("own", "status"), [({"wait": True}, 429), (("fine", 200), 200)])
def test_on_denied_without_a_status_is_still_a_denial(app, own, status):
    Gate(app, limits=[Limit("0/hour")], on_denied=lambda *_: own)
    assert statuses(app, times=1) == [status]


def test_class_based_and_async_views_are_limited(app):
    gate = Gate(app)

    async def user(request):
        return request.args["user"]

    class Whole(MethodView):
        def get(self):
            return "whole"

    class Parts(MethodView):
        decorators = (gate.limit("4/hour"),)

        @gate.limit("2/hour", key=user)
        async def post(self):
            return str(g.rate_limit.remaining)

        def get(self):
            return "parts"

    app.add_url_rule("/whole", view_func=Whole.as_view("whole"))
    gate.limit("2/hour")(Whole)
    app.add_url_rule("/parts", view_func=Parts.as_view("parts"))
    assert statuses(app, "/whole") == [200, 200, 429]
    assert statuses(app, "/parts?user=a", method="POST") == [200, 200, 429]
    assert statuses(app, "/parts") == [200, 200, 429]


def test_exempt_skips_the_gates_limits_but_not_a_decorators(app):
    gate, checks = Gate(app, limits=[Limit("0/hour")]), Blueprint("checks", __name__)
    checks.add_url_rule("/health", "health", lambda: "fine")
    app.register_blueprint(gate.exempt(checks))

    @gate.exempt
    @app.get("/above")
    @gate.limit("2/hour")
    def above():
        return "above"

    class Item(MethodView):
        @gate.exempt
        def get(self):
            return "read"

        def post(self):
            return "written"

    app.add_url_rule("/item", view_func=Item.as_view("item"))
    assert statuses(app, "/above") == [200, 200, 429]
    assert [statuses(app, path, 1)[0] for path in ("/health", "/item", "/", "/no")] == [
        200,
        200,
        429,
        429,
    ]
    assert statuses(app, "/item", 1, method="POST") == [429]


def test_a_429_handler_shapes_the_denial(app):
    Gate(app, limits=[Limit("1/hour", message="Later.")])
    app.register_error_handler(429, lambda error: ({"why": error.description}, 429))
    statuses(app, times=1)
    response = app.test_client().get("/")
    assert (response.status_code, response.json) == (429, {"why": "Later."})
    assert response.headers["Retry-After"] == response.headers["RateLimit-Reset"]


def test_a_catch_all_handler_gets_a_key_functions_error_but_no_denial(app):
    Gate(app, limits=[Limit("1/hour"), Limit("9/hour", key=lambda request: 1 / 0)])
    app.register_error_handler(Exception, lambda error: (type(error).__name__, 500))
    assert app.test_client().get("/").text == "ZeroDivisionError"
    assert statuses(app, times=1) == [429]


def test_a_handler_settles_any_stage_after_its_stream_and_even_when_exempt(app):
    limits = [Limit("100/hour", name="tokens", cost=50)]
    gate = Gate(app, limits=limits, exempt_addresses=ipaddress.ip_network("10.0.0.0/8"))

    @app.get("/chat")
    @gate.limit("5/hour")
    def chat():
        def stream(decision):
            yield str(decision.remaining)
            with pytest.raises(ValueError, match="no limit is named"):
                decision.settle("tokns", 1)
            decision.settle("tokens", 7)

        return Response(stream(g.rate_limit))

    client = app.test_client()
    assert client.get("/chat").text == "4"
    assert client.get("/chat", environ_base={"REMOTE_ADDR": "10.0.0.1"}).text == "None"
    assert gate.peek("tokens", "127.0.0.1").remaining == 93


def test_proxy_fix_makes_no_hop_count_twice(app):
    app.wsgi_app = ProxyFix(app.wsgi_app)
    gate = Gate(app, limits=[Limit("0/hour", name="all")], trusted_proxies=["127.0.0.0/8"])
    statuses(app, times=1, headers={"X-Forwarded-For": "6.6.6.6, 127.0.0.9, 203.0.113.7"})
    assert gate.top_denied() == [("all", "203.0.113.7", 1)]


def test_a_path_in_another_script_is_covered(app):
    app.add_url_rule("/đăng-nhập", "login", lambda: "login")
    Gate(app, limits=[Limit("2/hour", path="/đăng-nhập")])
    assert statuses(app, "/đăng-nhập") == [200, 200, 429]


def test_stacked_gates_on_one_store_count_apart_and_send_one_set_of_headers(app, on_each_store):
    Gate(app, limits=[Limit("3/hour")], **on_each_store)
    app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limits=[Limit("5/hour")], **on_each_store)
    headers = app.test_client().get("/").headers
    assert (headers.getlist("RateLimit-Limit"), headers["RateLimit-Remaining"]) == (["3"], "2")


def test_a_release_that_adds_a_route_and_raises_a_limit_keeps_the_counts(on_redis):
    def release(rule, *paths):
        app = Flask(__name__)
        gate = Gate(app, limits=[Limit(rule, path="/old")], **on_redis)
        for path in paths:
            view = functools.partial(str, path)
            view.__name__, view.__module__ = path, __name__
            app.get(path)(gate.limit("4/hour")(view))
        return app

    assert statuses(release("2/hour", "/old"), "/old") == [200, 200, 429]
    newer = release("3/hour", "/new", "/old")
    assert statuses(newer, "/old", 2) == [200, 429]
    assert statuses(newer, "/new", 4) == [200] * 4


def test_logs_name_the_limit_and_show_a_header_only_as_its_digest(app, caplog):
    gate = Gate(app, limits=[Limit("0/hour", name="api", key="header:X-API-Key")])
    with caplog.at_level(logging.INFO, "tidegate"):
        statuses(app, headers={"X-API-Key": "secret"})
    assert [record.levelname for record in caplog.records][:2] == ["WARNING", "INFO"]
    assert gate.key_id("secret") in caplog.text
    assert "secret" not in caplog.text


def test_a_decorator_whose_gate_was_never_set_up_does_not_let_requests_through(app):
    app.testing = True
    app.add_url_rule("/page", "page", Gate().limit("5/hour")(lambda: "page"))
    Gate().limit("5/hour")(app.view_functions["home"])
    for path in ("/page", "/"):
        with pytest.raises(RuntimeError, match="init_app"):
            statuses(app, path)


@pytest.mark.parametrize(
    ("start", "error", "message"),
    [
        (lambda app: Limit("5/mintue"), ValueError, "mintue"),
        (lambda app: Limit(None), TypeError, "rule must be text"),
        (lambda app: Limit("5/s", key="user"), ValueError, '"user"'),
        (lambda app: Limit("5/s", skip=True), TypeError, "skip must be a function"),
        (lambda app: Limit("5/s", shadow="no"), TypeError, "shadow must be True or False"),
        (lambda app: Limit("5/s", methods=[]), ValueError, "empty"),
        (lambda app: Gate().limit("5/s", key_func=str), TypeError, "key_func"),
        (lambda app: Limit("5/s", key=lambda: "who"), TypeError, "one argument, the request"),
        (lambda app: Gate(app).limit(app.view_functions["home"]), TypeError, "rule function"),
        (lambda app: Gate(app, limit=[]), TypeError, "unknown option 'limit'"),
        (lambda app: Gate(app, limits=["5/s"]), TypeError, r"Limit\("),
        (lambda app: Gate(app, trusted_proxies=True), TypeError, "number of proxies"),
        (lambda app: Gate(app, enabled="false"), TypeError, "True or False"),
        (lambda app: Gate(app, store="redis://127.0.0.1:1"), ValueError, "needs a name"),
        (lambda app: Gate(app).init_app(app), RuntimeError, "already"),
    ],
)
def test_invalid_usage_fails_at_start_up(app, start, error, message):
    with pytest.raises(error, match=message):
        start(app)
