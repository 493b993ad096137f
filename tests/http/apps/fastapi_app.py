from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

from tests.http.apps.contract import METHODS, ROUTES, Contract
from tidegate.fastapi import Gate

contract = Contract(lambda request, name: request.headers.get(name))


@asynccontextmanager
async def lifespan(app):
    print("lifespan started")
    yield


app = FastAPI(lifespan=lifespan)
gate = Gate(app, **contract.gate_options(lambda status, text: PlainTextResponse(text, status)))


class Authentication:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        is_guarded = scope.get("path", "").endswith("/guarded/account")
        is_rejected = is_guarded and not contract.authenticate(Request(scope))
        await (PlainTextResponse("", 401) if is_rejected else self.app)(scope, receive, send)


class CorsOnOnePath(CORSMiddleware):
    async def __call__(self, scope, receive, send):
        is_covered = scope.get("path") == "/cors"
        await (super().__call__ if is_covered else self.app)(scope, receive, send)


app.add_middleware(Authentication)
app.add_middleware(CorsOnOnePath, allow_origins=["*"], allow_methods=["*"])


async def current_user(request: Request):
    if user := contract.authenticate(request):
        return user
    raise HTTPException(401)


def answer(request: Request):
    decision = getattr(request.state, "rate_limit", None)
    status, body = contract.answer(request.scope["route"].path, request, decision, gate)
    return JSONResponse(body, status)


def add_limited_route(route, rule):
    app.add_api_route(route, answer, methods=METHODS, dependencies=[Depends(gate.limit(rule))])


for route in [*ROUTES, "/cors", "/each/a/{item}"]:
    app.add_api_route(
        route, answer, methods=[*METHODS, "OPTIONS"] if route == "/login" else METHODS
    )
add_limited_route("/refund", "1/hour")
add_limited_route("/twin/a", "2/hour")
add_limited_route("/twin/b", "2/hour")


@app.api_route("/inline", methods=METHODS)
async def inline(request: Request):
    await gate.limit("2/hour")(connection=request)
    return {"ok": True}


@app.api_route("/items/{item}", methods=METHODS, dependencies=[Depends(gate.limit("3/hour"))])
async def items(item: str):
    return {"ok": True}


@app.api_route("/loose", methods=METHODS, dependencies=[Depends(gate.limit("10/hour"))])
async def loose():
    return {"ok": True}


by_user = gate.limit("2/hour", key=Depends(current_user))


@app.api_route("/account", methods=METHODS, dependencies=[Depends(by_user)])
async def account(user: Annotated[str, Depends(current_user)]):
    return {"ok": True}


@app.api_route("/stream", methods=METHODS)
async def stream(request: Request):
    return StreamingResponse(contract.stream_async(request, request.state.rate_limit))


@app.websocket("/login")
async def greet(socket: WebSocket):
    await socket.accept()
    await socket.send_text("hello")
    await socket.receive()
