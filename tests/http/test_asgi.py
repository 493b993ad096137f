"""What ASGI has beside requests passes through the gate intact."""

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.http.frameworks import App


@pytest.fixture(scope="module", params=["asgi", "fastapi"])
def asgi_app(request):
    with App(request.param) as app:
        yield app


def test_lifespan_reaches_the_app(asgi_app):
    assert asgi_app.reported("lifespan", "started") == 1


def test_websocket_handshakes_are_limited_like_requests(asgi_app):
    url = f"ws://127.0.0.1:{asgi_app.port}/login"
    for remaining in "210":
        with connect(url, proxy=None, open_timeout=60) as socket:
            assert socket.recv(60) == "hello"
            assert socket.response.headers["RateLimit-Remaining"] == remaining
    with pytest.raises(InvalidStatus) as refusal, connect(url, proxy=None, open_timeout=60):
        pass
    assert refusal.value.response.status_code == 429
    assert "Retry-After" in refusal.value.response.headers
