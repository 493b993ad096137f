"""How limits combine, and what runs before what."""

from tests.http.answers import budget, peek, statuses


def test_limits_with_one_rule_count_apart(visitor):
    assert statuses(visitor, "/basic", 4)[-1] == 429
    assert budget(visitor.get("/login")) == (3, 2)


def test_limits_with_one_name_share_a_budget(visitor):
    paths = ["/shared/a", "/shared/b", "/shared/a", "/shared/b"]
    assert [visitor.get(path).status for path in paths] == [200, 200, 429, 429]


def test_denial_by_the_inner_layer_charges_not_the_outer(visitor, token):
    assert statuses(visitor, "/api/orders", 6, {"X-API-Key": token}) == [200] * 2 + [429] * 4
    assert peek(visitor, "api-address", visitor.source) == 3


def test_invented_keys_stop_at_the_address_layer_and_are_not_charged(visitor, token):
    answers = [visitor.get("/api/orders", {"X-API-Key": f"{token}{n}"}).status for n in range(6)]
    assert answers == [200] * 5 + [429]
    assert peek(visitor, "api-key", f"{token}5") == 2


def test_failed_logins_count_and_a_blocked_address_is_not_authenticated(app, visitor, token):
    assert statuses(visitor, "/account", 4, {"X-Trace": token}) == [401] * 4
    assert visitor.get("/account", {"X-Trace": token, "X-User": token}).status == 429
    assert app.reported("authenticate", token) == 4


def test_authenticated_user_is_one_budget_from_any_address(app, token):
    answers = [app.visitor().get("/account", {"X-User": token}).status for _ in range(3)]
    assert answers == [200, 200, 429]


def test_blocked_address_causes_no_plan_lookup(app, visitor, token):
    headers = {"X-Plan": "staff", "X-Trace": token}
    assert statuses(visitor, "/plan", 8, headers) == [200] * 6 + [429] * 2
    assert app.reported("plan", token) == 6


def test_change_of_plan_keeps_what_was_used(visitor, token):
    assert statuses(visitor, "/plan", 3, {"X-User": token}) == [200, 200, 429]
    assert statuses(visitor, "/plan", 2, {"X-User": token, "X-Plan": "member"}) == [200, 200]
    assert budget(visitor.get("/plan", {"X-User": token, "X-Plan": "member"})) == (4, 0)


def test_cost_comes_from_the_request(visitor):
    responses = [visitor.get("/cost", {"X-Cost": cost}) for cost in ("7", "4", "3")]
    assert [response.status for response in responses] == [200, 429, 200]
    assert [budget(response) for response in responses] == [(10, 3), (10, 3), (10, 0)]


def test_skipped_requests_are_neither_counted_nor_denied(visitor):
    assert statuses(visitor, "/skip", 2, {"X-Skip": "yes"}) == [200, 200]
    assert statuses(visitor, "/skip", 2) == [200, 429]
    assert visitor.get("/skip", {"X-Skip": "yes"}).status == 200
