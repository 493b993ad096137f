"""The endpoint and its four limits."""

from collections.abc import Callable

from flask import Flask, Response, abort, g, request

import tidegate
from examples.spending.provider import Provider
from tidegate import Limit
from tidegate.flask import Gate

USERS = {"key-of-runaway": "runaway", "key-of-polite": "polite"}
# Reserving the most that a call can use means that parallel calls cannot overshoot a cap.
MAX_TOKENS = 2_000
TOKENS_A_MINUTE = 20_000
TOKENS_A_MONTH = 500_000


def user(_request: object) -> str:
    return str(g.user)


def create_app(provider: Provider, clock: Callable[[], float] | None = None) -> Flask:
    app = Flask(__name__)
    per_minute, per_month = f"{TOKENS_A_MINUTE}/minute", f"{TOKENS_A_MONTH}/month calendar"
    Gate(
        app,
        limits=[
            # By address, before authentication; then by user, all or nothing.
            Limit("120/minute", path="/chat", name="address"),
            Limit("30/minute", path="/chat", name="user", key=user),
            Limit(per_minute, path="/chat", name="tokens", key=user, cost=MAX_TOKENS),
            Limit(per_month, path="/chat", name="quota", key=user, cost=MAX_TOKENS),
        ],
        on_store_error="deny",
        clock=clock,
    )

    @app.before_request
    def authenticate() -> None:
        if request.endpoint != "metrics":
            g.user = USERS.get(request.headers.get("X-API-Key", "")) or abort(401)

    @app.post("/chat")
    def chat() -> dict[str, str]:
        completion = provider.complete(g.user, request.get_data(as_text=True), MAX_TOKENS)
        g.rate_limit.settle("tokens", completion.tokens)
        g.rate_limit.settle("quota", completion.tokens)
        return {"text": completion.text}

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(tidegate.metrics(), content_type="text/plain; version=0.0.4")

    return app
