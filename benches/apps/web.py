"""One route in Flask and in FastAPI: bare, under Tidegate, or under the peer, headers on."""

from typing import Any

# Never reached, so that every request does all of the work.
LIMIT = 1_000_000_000
RULE = f"{LIMIT}/hour"


def flask_app(limiter: str, peer_store: str = "memory://") -> Any:
    from flask import Flask

    app = Flask(__name__)
    app.get("/")(lambda: "ok")
    if limiter == "ours":
        from tidegate import Limit
        from tidegate.flask import Gate

        Gate(app, limits=[Limit(RULE)])
    elif limiter == "peer":
        from flask_limiter import Limiter
        from flask_limiter.util import get_remote_address

        Limiter(
            get_remote_address,
            app=app,
            default_limits=[RULE],
            headers_enabled=True,
            storage_uri=peer_store,
        )
    return app


def fastapi_app(limiter: str, *, on_route: bool) -> Any:
    from fastapi import Depends, FastAPI, Request
    from fastapi.responses import PlainTextResponse
    from slowapi import Limiter
    from slowapi.middleware import SlowAPIASGIMiddleware
    from slowapi.util import get_remote_address

    from tidegate import Limit
    from tidegate.fastapi import Gate

    app = FastAPI()
    dependencies = []

    async def index(request: Request) -> PlainTextResponse:
        return PlainTextResponse("ok")

    async def nothing(request: Request) -> None:
        pass

    if limiter == "empty":
        dependencies.append(Depends(nothing))
    elif limiter == "ours" and on_route:
        dependencies.append(Depends(Gate(app).limit(RULE)))
    elif limiter == "ours":
        Gate(app, limits=[Limit(RULE)])
    elif limiter == "peer":
        everywhere = [] if on_route else [RULE]
        peer = Limiter(get_remote_address, default_limits=everywhere, headers_enabled=True)
        app.state.limiter = peer
        if on_route:
            index = peer.limit(RULE)(index)
        else:
            # The faster of its two middlewares.
            app.add_middleware(SlowAPIASGIMiddleware)
    app.get("/", dependencies=dependencies)(index)
    return app
