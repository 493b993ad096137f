"""Behind a real nginx, a client cannot choose the address that it counts as."""

from contextlib import contextmanager

import pytest

from tests.http.frameworks import EXPRESS, FRAMEWORKS, UNDER_UVICORN, App, new_address
from tests.support import Client, free_port, nginx

# A test can connect only from loopback. X-Connect-From tells nginx which address to take the
# connection to be from; from there on it is the usual reverse proxy.
NGINX = """
server {{
    listen 127.0.0.1:{port};
    set_real_ip_from 127.0.0.1;
    real_ip_header X-Connect-From;
    location / {{
        proxy_pass http://127.0.0.1:{upstream};
        proxy_set_header X-Connect-From "";
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    }}
}}
"""


@contextmanager
def behind_nginx(app):
    port = free_port()
    with app, nginx(NGINX.format(port=port, upstream=app.port), port):
        yield Client(port)


def login(proxy, address, forged=None):
    headers = {"X-Connect-From": address, **({"X-Forwarded-For": forged} if forged else {})}
    return proxy.get("/login", headers)


def assert_forgery_gains_nothing(proxy):
    forger, victim = new_address("11.1"), new_address("11.1")
    forgeries = [victim, f"{new_address('11.1')}, 10.0.0.1", '"unclosed', None, victim, "127.0.0.1"]
    assert [login(proxy, forger, forged).status for forged in forgeries] == [200] * 3 + [429] * 3
    assert login(proxy, forger, "127.255.0.9").status == 429, "an exempt address was believed"
    assert [login(proxy, victim).status for _ in range(4)] == [200, 200, 200, 429]


@pytest.fixture(scope="module", params=FRAMEWORKS)
def proxy(request):
    """A client of an nginx in front of an app that trusts one hop and sends the draft's fields."""
    app = App(request.param, TRUSTED_PROXIES="1", HEADERS="draft-10")
    with behind_nginx(app) as client:
        yield client


def test_forgery_gains_nothing_with_a_trusted_hop(proxy):
    assert_forgery_gains_nothing(proxy)


def test_ipv6_addresses_count_by_their_prefix(proxy):
    one_network = [f"2001:db8:0:12{n:02x}::{n}" for n in range(1, 5)]
    assert [login(proxy, address).status for address in one_network] == [200, 200, 200, 429]
    assert login(proxy, "2001:db8:0:1300::1").status == 200


def test_mapped_address_counts_as_its_ipv4_address(proxy):
    address = new_address("11.1")
    assert [login(proxy, address).status for _ in range(3)] == [200] * 3
    assert login(proxy, f"::ffff:{address}").status == 429
    assert login(proxy, f"::ffff:{new_address('11.1')}").status == 200


def test_draft_fields_list_one_policy_a_limit(proxy, token):
    response = proxy.get("/api/orders", {"X-Connect-From": new_address("11.1"), "X-API-Key": token})
    policies = ", ".join(response.headers.get_all("RateLimit-Policy"))
    assert policies == '"api-address";q=5;w=3600, "api-key";q=2;w=3600'
    assert '"api-key";r=1;t=' in response.headers["RateLimit"]
    assert "RateLimit-Limit" not in response.headers
    assert "X-RateLimit-Limit" not in response.headers


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_client_address_header_is_read_only_from_a_trusted_proxy(framework):
    def get_statuses(client, network):
        headers = [{"CF-Connecting-IP": network.format(index)} for index in range(1, 5)]
        return [client.get("/login", each).status for each in headers]

    env = {"TRUSTED_PROXIES": "127.2.0.0/16", "CLIENT_ADDRESS_HEADER": "CF-Connecting-IP"}
    with App(framework, **env) as app:
        trusted = Client(app.port, new_address("127.2"))
        assert get_statuses(trusted, "203.0.113.{}") == [200] * 4
        assert get_statuses(trusted, "2001:db8::{}") == [200] * 3 + [429]
        assert get_statuses(app.visitor(), "198.51.100.{}") == [200] * 3 + [429]


def test_private_client_cannot_rotate_its_address_under_uvicorns_defaults():
    with behind_nginx(App("asgi")) as proxy:
        answers = [login(proxy, "10.0.0.5", f"10.0.0.5, 11.2.0.{n}").status for n in range(4)]
    assert answers == [200, 200, 200, 429]


@pytest.mark.parametrize(
    ("framework", "trusted"),
    [(framework, "") for framework in (*EXPRESS, "fastify", "koa", *UNDER_UVICORN)]
    + [
        (framework, trusted)
        for framework in ("express5", "asgi")
        for trusted in ("1", "127.0.0.0/24")
    ],
)
def test_forgery_gains_nothing_where_the_server_believes_everyone(framework, trusted):
    believe = "--forwarded-allow-ips=*" if framework in UNDER_UVICORN else "--trust-proxy"
    with behind_nginx(App(framework, believe, TRUSTED_PROXIES=trusted)) as proxy:
        assert_forgery_gains_nothing(proxy)
