import asyncio
import json

from tests.http.apps.contract import AUTHENTICATED_PATHS, Contract, route_of
from tidegate.asgi import RateLimitMiddleware


def header(scope, name):
    return dict(scope["headers"]).get(name.lower().encode(), b"").decode("latin-1") or None


contract = Contract(header)


def response(status, body):
    async def respond(scope, receive, send):
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body", "body": body})

    return respond


def path_of(scope):
    return scope["path"].removeprefix(scope.get("root_path", ""))


async def routes(scope, receive, send):
    route, decision = route_of(path_of(scope)), scope["state"]["rate_limit"]
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "hello"})
        await receive()
    elif route == "/stream":
        await send({"type": "http.response.start", "status": 200})
        async for chunk in contract.stream_async(scope, decision):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})
    else:
        status, body = await asyncio.to_thread(contract.answer, route, scope, decision, gate)
        await response(status, json.dumps(body).encode())(scope, receive, send)


inner = RateLimitMiddleware(routes, **contract.inner_options())


async def authenticate(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        print("lifespan started")
        await send({"type": "lifespan.startup.complete"})
        await receive()
        return
    refused = path_of(scope) in AUTHENTICATED_PATHS and not contract.authenticate(scope)
    await (response(401, b"") if refused else inner)(scope, receive, send)


gate = RateLimitMiddleware(
    authenticate,
    **contract.gate_options(lambda status, text: response(status, text.encode()), has_router=False),
)


async def app(scope, receive, send):
    if scope["type"] != "http" or not contract.is_cors_request(path_of(scope), scope):
        return await gate(scope, receive, send)

    async def send_with_cors(message):
        if message["type"] == "http.response.start":
            headers = [*message.get("headers", ()), (b"access-control-allow-origin", b"*")]
            message = {**message, "headers": headers}
        await send(message)

    await (response(204, b"") if scope["method"] == "OPTIONS" else gate)(
        scope, receive, send_with_cors
    )
