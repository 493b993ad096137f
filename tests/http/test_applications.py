"""Faults that ordinary applications meet: requests that evade a limit, and wrongful denials."""

import time

import pytest

from tests.http.answers import HOUR, budget, fill_queue, limit_headers, statuses
from tests.http.frameworks import UNDER_GUNICORN
from tests.support import in_parallel, wait_until

ORIGIN = {"Origin": "https://app.example"}
PREFLIGHT = {**ORIGIN, "Access-Control-Request-Method": "POST"}
WITH_LATE_STAGE = pytest.mark.except_frameworks(
    *("wsgi", "asgi", "aiohttp", "express4", "express5", "koa", "hono", "axum"),
    reason="both stages run where the middleware is, so no response comes between them",
)


def test_limits_from_one_helper_count_apart(visitor):
    assert statuses(visitor, "/twin/a", 3) == [200, 200, 429]
    assert statuses(visitor, "/twin/b", 3) == [200, 200, 429]


@pytest.mark.except_frameworks("wsgi", "asgi", "axum", reason="limits wrap a whole app or router")
def test_limit_that_is_declared_for_each_request_is_one_limit(visitor):
    assert statuses(visitor, "/inline", 6) == [200] * 2 + [429] * 4


@pytest.mark.parametrize(("path", "status"), [("/guarded/account", 401), ("/guarded/missing", 404)])
def test_limit_with_callbacks_counts_responses_that_precede_the_handler(visitor, path, status):
    responses = [visitor.get(path) for _ in range(3)]
    assert [response.status for response in responses] == [status, status, 429]
    assert [budget(response) for response in responses] == [(2, 1), (2, 0), (2, 0)]
    assert visitor.get(path, {"X-Skip": "yes"}).status == status


@WITH_LATE_STAGE
def test_limit_applies_to_a_401_if_skip_raises(visitor):
    assert statuses(visitor, "/guarded/account", 3, {"X-Throw": "skip"}) == [401, 401, 429]


@WITH_LATE_STAGE
def test_401_stands_if_cost_raises(visitor):
    assert statuses(visitor, "/guarded/account", 3, {"X-Throw": "cost"}) == [401] * 3


def test_ipv6_address_in_a_header_counts_by_its_prefix(app, token):
    keys = [f"2001:db8:{token[:4]}::{index}" for index in range(1, 4)]
    answers = [app.visitor().get("/api/orders", {"X-API-Key": key}).status for key in keys]
    assert answers == [200, 200, 429]


def test_list_from_a_key_function_is_one_key(app, token):
    def get_status(user, tenant):
        return app.visitor().get("/tuple", {"X-User": user, "X-Tenant": tenant}).status

    assert [get_status(f"{token},a", "b") for _ in range(3)] == [200, 200, 429]
    assert get_status(token, "a,b") == 200


def test_blocked_client_does_not_drain_an_earlier_limit(app, visitor, token):
    tenant = {"X-Tenant": token}
    assert statuses(visitor, "/refund", 6, tenant) == [200] + [429] * 5
    assert [app.visitor().get("/refund", tenant).status for _ in range(4)] == [200] * 3 + [429]


def test_denied_request_stays_charged_in_an_app_wide_limit_by_address(visitor):
    assert statuses(visitor, "/items/1", 10) == [200] * 3 + [429] * 7
    assert budget(visitor.get("/items/1")) == (10, 0)


def test_preflight_that_cors_middleware_answers_is_neither_counted_nor_denied(visitor):
    def assert_preflight_passes():
        response = visitor.request("OPTIONS", "/cors", PREFLIGHT)
        assert (response.status // 100, limit_headers(response)) == (2, [])

    for expected in (200, 200, 429):
        assert_preflight_passes()
        response = visitor.get("/cors", ORIGIN)
        assert response.status == expected
        assert "Access-Control-Allow-Origin" in response.headers
    assert_preflight_passes()


def test_preflight_that_reaches_a_handler_counts(visitor):
    assert statuses(visitor, "/login", 4, PREFLIGHT, "OPTIONS") == [200] * 3 + [429]


def test_parallel_valid_logins_start_no_ban(visitor):
    headers = {"X-Password": "right", "X-Wait-Ms": "300"}
    responses = in_parallel(lambda: visitor.post("/confirm", headers), 6)
    assert all(int(response.headers.get("Retry-After", 0)) <= HOUR for response in responses)
    valid = {"X-Password": "right"}
    wait_until(lambda: visitor.post("/confirm", valid).status == 200, "the refunds", timeout=20)


def test_failed_logins_start_a_ban(visitor):
    assert statuses(visitor, "/confirm", 2, method="POST") == [401, 401]

    def is_banned():
        return int(visitor.post("/confirm").headers["Retry-After"]) > HOUR

    # The confirmation may follow the response.
    wait_until(is_banned, "the ban", timeout=20)


def test_client_that_disconnects_while_queued_frees_its_position(app, visitor, token):
    assert visitor.get("/abandon").status == 200
    waiting_count = 1 if app.framework in UNDER_GUNICORN else 3
    with fill_queue(visitor, "/abandon", waiting_count, {"X-Trace": token}):
        pass
    # No response marks the refunds.
    time.sleep(0.3)
    response = visitor.get("/abandon")
    capacity, remaining = budget(response)
    assert response.status == 200
    assert remaining >= capacity - 2, "more than the first request was ahead in the queue"
    assert app.reported("handled", token) == 0


def test_limits_own_on_denied_replaces_the_gates(visitor):
    assert visitor.get("/own").status == 200
    response = visitor.get("/own", {"X-Custom": "yes"})
    assert (response.status, response.text, budget(response)) == (409, "own", (1, 0))


@pytest.mark.except_frameworks("wsgi", "asgi", reason="there is no router")
def test_per_route_gives_each_pattern_a_budget(visitor):
    assert [visitor.get(f"/each/a/{index}").status for index in range(3)] == [200, 200, 429]
    assert statuses(visitor, "/each/b", 3) == [200, 200, 429]
