"""Which requests a limit covers."""

import pytest

from tests.http.answers import statuses
from tests.http.frameworks import EXPRESS, UNDER_GUNICORN, UNDER_UVICORN, App


def spellings(path):
    """Other ways to write `path` that some server or router takes for it."""
    first, rest = path[1], path[2:]
    return [
        path.upper(),
        path.title(),
        f"{path}/",
        f"{path}//",
        f"/{path}",
        f"//{path}",
        path.replace("/", "//"),
        f"/%{ord(first):02x}{rest}",
        f"/%{ord(first):02X}{rest}",
        f"/%25{ord(first):02x}{rest}",
        "/" + path[1:].replace("/", "%2F"),
        "/" + path[1:].replace("/", "\\"),
        f"/%2F{path[1:]}",
        f"{path}%2F",
        f"{path}?",
        f"{path}?next=/free",
        f"{path}#/free",
        f"{path};v=1",
        f"{path}%20",
        f"{path}%0A",
        f"{path}%00",
        f"/.{path}",
        f"{path}/.",
        f"/free/..{path}",
        f"/free/%2e%2e{path}",
        f"/free\\..{path}",
        path[1:],
        f"http://127.0.0.1{path}",
        f"http://127.0.0.1{path}?next=/free",
    ]


def uncounted(client, paths, headers=None):
    return [path for path in paths if client.get(path, headers).status == 200]


@pytest.mark.parametrize(("path", "limit"), [("/login", 3), ("/api/orders", 2)])
def test_no_spelling_reaches_the_handler_of_a_spent_limit(visitor, path, limit):
    assert statuses(visitor, path, limit + 1) == [200] * limit + [429]
    assert uncounted(visitor, spellings(path)) == []


def test_no_parameter_leads_out_of_a_wildcard_limit(visitor):
    assert statuses(visitor, "/items/1", 11)[-1] == 429
    # The route's own limit denies too, so only the header shows that the wildcard saw the request.
    for parameter in ("..", "%2e%2e", ".", "..%2Ffree", "%2F", "%ff"):
        response = visitor.get(f"/items/{parameter}")
        assert response.status in (400, 404) or response.headers["RateLimit-Limit"] == "10", (
            parameter
        )


def test_host_header_cannot_change_the_path(visitor):
    assert statuses(visitor, "/login", 4)[-1] == 429
    for host in ("127.0.0.1/free?", "127.0.0.1/free#"):
        assert uncounted(visitor, ["/login"], {"Host": host}) == []


def test_wildcard_is_one_budget_over_its_routes(visitor):
    paths = ["/api/orders", "/api/users", "/api/orders?page=2"]
    assert [visitor.get(path).status for path in paths] == [200, 200, 429]


def test_route_limit_is_one_budget_whatever_the_parameters(visitor):
    assert [visitor.get(f"/items/{n}").status for n in range(4)] == [200, 200, 200, 429]


def test_get_covers_head_and_no_other_method(visitor):
    assert statuses(visitor, "/read", 3, method="POST") == [200] * 3
    assert statuses(visitor, "/read", 3, method="HEAD") == [200, 200, 429]
    assert visitor.get("/read").status == 429


@pytest.mark.parametrize(
    "framework", [*UNDER_GUNICORN, *UNDER_UVICORN, *EXPRESS, "fastify", "koa", "hono"]
)
def test_path_is_covered_when_the_app_is_mounted_under_a_prefix(framework):
    if framework in UNDER_UVICORN:
        # uvicorn expects a proxy to have taken the prefix off, and puts it back.
        mounted, path = App(framework, "--root-path=/shop"), "/login"
    else:
        mounted, path = App(framework, SCRIPT_NAME="/shop"), "/shop/login"
    with mounted:
        visitor = mounted.visitor()
        assert statuses(visitor, path, 4) == [200, 200, 200, 429]
        assert uncounted(visitor, spellings(path)) == []
