"""A decorator's denial ends the request, and which requests a Flask gate does not count."""

import contextlib
import functools

import pytest
from flask import Blueprint, Flask, abort, got_request_exception
from flask_cors import CORS, cross_origin

from tidegate import Limit
from tidegate.flask import Gate

ORIGIN = {"Origin": "https://shop.example"}
PREFLIGHT = {**ORIGIN, "Access-Control-Request-Method": "POST"}


@pytest.fixture
def app(tmp_path):
    (tmp_path / "site.css").write_text("")
    return Flask(__name__, static_folder=tmp_path, static_url_path="/static")


def get_statuses(app, path="/", request_count=3, **options):
    client = app.test_client()
    return [client.open(path, buffered=True, **options).status_code for _ in range(request_count)]


def call_from_view(app, verify_code):
    app.get("/")(lambda: ("", 200 if verify_code() else 401))


def call_from_async_view(app, verify_code):
    @app.get("/")
    async def view():
        return "", 200 if verify_code() else 401


def call_through_wrapper(app, verify_code):
    app.get("/")(functools.wraps(verify_code)(lambda: ({"ok": bool(verify_code())}, 401)))


def swallow_denial(app, verify_code):
    @app.get("/")
    def view():
        with contextlib.suppress(Exception):
            return "", 200 if verify_code() else 401
        return "fallback"


def translate_denial(app, verify_code):
    @app.get("/")
    def view():
        try:
            return "", 200 if verify_code() else 401
        except Exception as error:
            raise LookupError from error


def call_from_before_request(app, verify_code):
    app.before_request(lambda: None if verify_code() else ("", 401))


def call_from_after_request(app, verify_code):
    app.get("/")(lambda: ("", 401))
    app.after_request(lambda response: verify_code() or response)


def call_from_404_handler(app, verify_code):
    app.register_error_handler(404, lambda error: ("", 200 if verify_code() else 401))


def call_under_catch_all_handler(app, verify_code):
    call_from_view(app, verify_code)
    app.config["TRAP_HTTP_EXCEPTIONS"] = True
    app.register_error_handler(Exception, lambda error: ("", 500))


@pytest.mark.parametrize("has_429_handler", [False, True])
@pytest.mark.parametrize(
    "add_caller",
    [
        *(call_from_view, call_from_async_view, call_through_wrapper, swallow_denial),
        *(translate_denial, call_from_before_request, call_from_after_request),
        *(call_from_404_handler, call_under_catch_all_handler),
    ],
)
def test_a_denial_ends_the_request_with_its_429(app, add_caller, has_429_handler):
    add_caller(app, Gate(app).limit("2/hour")(lambda: False))
    if has_429_handler:
        app.register_error_handler(429, lambda error: ({"error": "own"}, 429))
    with got_request_exception.connected_to(lambda *_, **__: pytest.fail("an error was reported")):
        assert get_statuses(app) == [401, 401, 429]
        denial = app.test_client().get("/")
    assert denial.json["error"] == ("own" if has_429_handler else "rate_limited")
    assert denial.headers["Retry-After"] == "3600"


def test_error_handlers_for_500_and_429_may_have_a_limit(app):
    app.get("/")(lambda: 1 / 0)
    handle_error = Gate(app).limit("2/hour")(lambda error: ("", error.code))
    app.register_error_handler(500, handle_error)
    app.register_error_handler(429, handle_error)
    assert get_statuses(app) == [500, 500, 429]


def test_a_helper_that_has_run_stays_charged_when_a_later_one_is_denied(app):
    gate = Gate(app)
    send_message = gate.limit("9/hour", name="messages")(lambda: "sent")
    app.get("/")(lambda: send_message() + gate.limit("0/hour")(lambda: "")())
    assert get_statuses(app) == [429] * 3
    assert gate.peek("messages", "127.0.0.1").remaining == 6


@pytest.mark.parametrize("reject", [lambda: ("", 401), lambda: abort(401)], ids=["return", "abort"])
def test_a_hooks_401_counts_unless_a_cost_or_key_function_is_needed(app, reject):
    def fail(request):
        raise LookupError

    limits = [Limit("2/hour", skip=fail), Limit("0/hour", cost=fail), Limit("0/hour", key=fail)]
    Gate(app, limits=limits)
    app.before_request(reject)
    assert get_statuses(app) == [401, 401, 429]


@pytest.mark.parametrize("is_decorator", [False, True])
def test_a_preflight_is_not_counted_and_a_denial_has_cors_headers(app, is_decorator):
    gate = Gate(app, limits=[Limit("2/hour")])
    view = gate.limit("1/hour")(lambda: "ok")
    if not is_decorator:
        CORS(app)
    app.post("/")(cross_origin()(view) if is_decorator else view)
    assert get_statuses(app, method="OPTIONS", headers=PREFLIGHT) == [200] * 3
    responses = [app.test_client().post("/", headers=ORIGIN) for _ in range(3)]
    assert [each.headers["RateLimit-Limit"] for each in responses] == ["1", "1", "2"]
    assert [each.status_code for each in responses] == [200, 429, 429]
    assert all("Access-Control-Allow-Origin" in each.headers for each in responses)
    assert get_statuses(app, method="OPTIONS", headers=PREFLIGHT) == [200] * 3


@pytest.mark.parametrize(
    ("methods", "headers"),
    [(["OPTIONS"], PREFLIGHT), (["POST"], ORIGIN), (["POST"], {**PREFLIGHT, "Authorization": "x"})],
    ids=["reaches the view", "no preflight", "has credentials"],
)
def test_other_options_requests_count(app, methods, headers):
    Gate(app, limits=[Limit("2/hour")])
    app.route("/", methods=methods)(lambda: "ok")
    assert get_statuses(app, method="OPTIONS", headers=headers) == [200, 200, 429]


def test_static_files_are_only_under_limits_that_have_a_path(app):
    def fail(request):
        raise LookupError

    limits = [Limit("0/hour"), Limit(fail, skip=fail), Limit("2/hour", path="/static/*")]
    Gate(app, limits=limits)
    admin = Blueprint("admin", __name__, static_folder=app.static_folder, static_url_path="/files")
    app.register_blueprint(admin)
    pages = Blueprint("pages", __name__)
    pages.add_url_rule("/page", "static", lambda: "not a file")
    app.register_blueprint(pages)
    assert get_statuses(app, "/static/site.css") == [200, 200, 429]
    assert get_statuses(app, "/files/site.css") == [200] * 3
    assert get_statuses(app, "/page") == [429] * 3
