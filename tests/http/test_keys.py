"""Who a request counts as."""

import re

from tests.http.answers import budget, peek, statuses
from tests.http.frameworks import new_address
from tests.support import Client, in_parallel, wait_until


def test_each_address_has_its_own_budget(app):
    assert statuses(app.visitor(), "/basic", 4) == [200, 200, 200, 429]
    assert app.visitor().get("/basic").status == 200


def test_simultaneous_requests_never_pass_the_limit(visitor):
    answers = in_parallel(lambda: visitor.get("/basic").status, 20)
    assert sorted(answers) == [200] * 3 + [429] * 17


def test_forwarding_headers_are_ignored_by_default_with_a_warning(app, visitor):
    def forge():
        address = new_address("11.1")
        headers = {"X-Forwarded-For": address, "X-Real-IP": address, "Forwarded": f"for={address}"}
        return visitor.get("/basic", headers).status

    assert [forge() for _ in range(4)] == [200, 200, 200, 429]
    wait_until(lambda: re.search("trusted_?proxies", app.output(), re.I), "the warning", timeout=20)


def test_exempt_address_is_never_limited(app):
    assert statuses(Client(app.port, "127.255.0.9"), "/basic", 5) == [200] * 5


def test_api_key_is_one_budget_from_any_address(app, token):
    answers = [app.visitor().get("/api/orders", {"X-API-Key": token}).status for _ in range(3)]
    assert answers == [200, 200, 429]


def test_request_without_the_header_counts_by_address(app, visitor):
    assert statuses(visitor, "/api/orders", 3) == [200, 200, 429]
    assert visitor.get("/api/orders", {"X-API-Key": ""}).status == 429
    assert app.visitor().get("/api/orders").status == 200


def test_key_that_looks_like_an_address_spends_nothing_of_that_address(app, visitor):
    impostor = app.visitor()
    assert statuses(impostor, "/api/orders", 3, {"X-API-Key": visitor.source}) == [200, 200, 429]
    assert statuses(impostor, "/plan", 3, {"X-User": visitor.source}) == [200, 200, 429]
    assert budget(visitor.get("/api/orders")) == (2, 1)
    assert budget(visitor.get("/plan")) == (2, 1)


def test_key_function_that_returns_nothing_counts_by_address(app, visitor):
    assert statuses(visitor, "/plan", 3) == [200, 200, 429]
    assert app.visitor().get("/plan").status == 200


def test_global_key_is_one_budget_for_everyone(app):
    assert [app.visitor().get("/global").status for _ in range(3)] == [200, 200, 429]


def test_key_function_that_throws_is_the_frameworks_500(app, visitor, token):
    assert statuses(visitor, "/broken", 2, {"X-Trace": token}) == [500, 500]
    assert app.reported("reached", token) == 0


def test_gate_peeks_and_resets_an_address(visitor):
    assert statuses(visitor, "/basic", 2) == [200, 200]
    assert [peek(visitor, "basic", visitor.source) for _ in range(2)] == [1, 1]
    assert visitor.post("/reset", {"X-Name": "basic", "X-Key": visitor.source}).status == 200
    assert budget(visitor.get("/basic")) == (3, 2)


def test_gate_peeks_and_resets_an_api_key(visitor, token):
    assert statuses(visitor, "/api/orders", 2, {"X-API-Key": token}) == [200, 200]
    assert peek(visitor, "api-key", token) == 0
    visitor.post("/reset", {"X-Name": "api-key", "X-Key": token})
    assert peek(visitor, "api-key", token) == 2
