"""What an admitted and a denied request are told."""

import time

from tests.http.answers import HOUR, budget, limit_headers, statuses

DEFAULT_HEADERS = [
    f"{prefix}ratelimit-{field}"
    for prefix in ("", "x-")
    for field in ("limit", "remaining", "reset")
]


def test_admitted_responses_count_down_in_both_header_sets(visitor):
    for remaining in (2, 1, 0):
        before = time.time()
        response = visitor.get("/basic")
        headers = response.headers
        assert response.status == 200
        assert limit_headers(response) == DEFAULT_HEADERS
        assert budget(response) == (3, remaining)
        assert headers["X-RateLimit-Limit"] == "3"
        assert headers["X-RateLimit-Remaining"] == str(remaining)
        assert "Retry-After" not in headers
        reset = int(headers["RateLimit-Reset"])
        assert HOUR - 120 <= reset <= HOUR
        assert before - 2 <= int(headers["X-RateLimit-Reset"]) - reset <= time.time() + 2


def test_handler_sees_the_decision(visitor):
    assert [visitor.get("/basic").json() for _ in range(2)] == [{"remaining": 2}, {"remaining": 1}]


def test_denial_is_a_429_that_says_when_to_retry(visitor):
    assert statuses(visitor, "/basic", 3) == [200] * 3
    response = visitor.get("/basic")
    wait = int(response.headers["Retry-After"])
    assert response.status == 429
    assert limit_headers(response) == DEFAULT_HEADERS
    assert budget(response) == (3, 0)
    assert HOUR - 120 <= wait <= HOUR
    assert response.headers["RateLimit-Reset"] == str(wait)
    assert response.headers["Cache-Control"] == "no-store"
    assert response.headers.get_content_type() == "application/json"
    body = response.json()
    assert body.pop("message")
    assert body == {"error": "rate_limited", "retry_after": wait}


def test_denial_that_no_wait_would_cure_has_no_retry_after(visitor):
    response = visitor.get("/cost", {"X-Cost": "11"})
    assert response.status == 429
    assert "Retry-After" not in response.headers
    assert response.json()["retry_after"] is None


def test_route_without_a_limit_has_no_headers(visitor):
    response = visitor.get("/free")
    assert (response.status, limit_headers(response)) == (200, [])


def test_limit_gives_its_own_message(visitor):
    visitor.get("/message")
    assert visitor.get("/message").json()["message"] == 'Slow down, "please".'


def test_on_denied_may_answer_or_leave_the_denial_alone(visitor):
    assert visitor.get("/custom", {"X-Custom": "yes"}).status == 200
    response = visitor.get("/custom", {"X-Custom": "yes"})
    assert (response.status, response.text) == (418, "custom")
    assert budget(response) == (1, 0)
    assert visitor.get("/custom").status == 429


def test_headers_describe_the_inner_stage_when_it_is_tighter(visitor):
    responses = [visitor.get("/items/1") for _ in range(4)]
    assert [budget(response) for response in responses] == [(3, 2), (3, 1), (3, 0), (3, 0)]
    assert [limit_headers(response) for response in responses] == [DEFAULT_HEADERS] * 4


def test_headers_describe_the_outer_stage_when_it_is_tighter(visitor):
    response = visitor.get("/loose")
    assert budget(response) == (2, 1)
    assert limit_headers(response) == DEFAULT_HEADERS
