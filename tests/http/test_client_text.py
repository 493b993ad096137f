"""What a client sends is stored as a digest, and is repeated nowhere."""

import pytest

from tests.http.answers import statuses
from tests.http.frameworks import App
from tests.support import RedisServer, wait_until


@pytest.mark.parametrize("path", ["/api/{}%0D%0AInjected:%201", "/plan?{}"])
def test_client_text_appears_in_no_header_body_or_log_line(app, visitor, token, path):
    text = f'{token}"%s{{0}}\\n\xe9'
    headers = {"X-API-Key": text, "X-User": text, "X-Forwarded-For": text}
    logged_before = app.output().count("denied key")

    def denial_is_logged():
        response = visitor.get(path.format(token), headers)
        assert token not in str(response.headers)
        # The frameworks' own 404 pages repeat the path.
        assert response.status == 404 or token not in response.text
        return response.status == 429 and app.output().count("denied key") > logged_before

    # A limit logs one denial a second at most, so the first may go unlogged.
    wait_until(denial_is_logged, "a denial in the log", timeout=20)
    assert [line for line in app.output().splitlines() if token in line] == []


def test_headers_of_64_kib_are_keys_that_differ_by_their_last_byte(visitor, token):
    long_key = token * 2048
    assert statuses(visitor, "/api/orders", 3, {"X-API-Key": long_key + "a"}) == [200, 200, 429]
    assert visitor.get("/api/orders", {"X-API-Key": long_key + "b"}).status == 200


@pytest.mark.parametrize("framework", ["flask", "express5", "axum"])
def test_header_is_stored_as_a_digest_of_one_size(framework, token):
    with RedisServer() as store, App(framework, TIDEGATE_STORE=store.url) as app:
        sizes = []
        for value in (token, token * 2048):
            store.client.flushall()
            assert app.visitor().get("/api/orders", {"X-API-Key": value}).status == 200
            keys = store.client.keys()
            assert not any(token.encode() in key for key in keys)
            sizes.append(max(len(key) + len(store.client.dump(key)) for key in keys))
        assert sizes[1] <= sizes[0] + 16, "beyond what a longer address and count explain"
