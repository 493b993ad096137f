import asyncio
import os

import aiohttp_cors
from aiohttp import web

from tests.http.apps.contract import (
    AUTHENTICATED_PATHS,
    LIMITED_ROUTES,
    METHODS,
    ROUTES,
    Contract,
    site_options,
)
from tidegate import Limit
from tidegate.aiohttp import rate_limit

contract = Contract(lambda request, name: request.headers.get(name))
gate = rate_limit(
    **contract.gate_options(
        lambda status, text: web.Response(status=status, text=text),
        status=lambda response: response.status,
    )
)


@web.middleware
async def authenticate(request, handler):
    if request.path in AUTHENTICATED_PATHS and not contract.authenticate(request):
        raise web.HTTPUnauthorized
    return await handler(request)


async def answer(request):
    route, decision = request.match_info.route.resource.canonical, request["rate_limit"]
    status, body = await asyncio.to_thread(contract.answer, route, request, decision, gate)
    return web.json_response(body, status=status)


async def stream(request):
    response = web.StreamResponse()
    await response.prepare(request)
    async for chunk in contract.stream_async(request, request["rate_limit"]):
        await response.write(chunk)
    return response


async def inline(request):
    return await rate_limit(limits=[Limit("2/hour")], **site_options())(request, answer)


app = web.Application(
    middlewares=[gate, authenticate, rate_limit(**contract.inner_options())],
    handler_args={"max_field_size": 100_000},
)
for route in [*ROUTES, *LIMITED_ROUTES, "/items/{item}", "/each/a/{item}", "/account"]:
    app.router.add_route("*", route, answer)
app.router.add_route("*", "/stream", stream)
app.router.add_route("*", "/inline", inline)
cors = aiohttp_cors.setup(app, defaults={"*": aiohttp_cors.ResourceOptions()})
cors_resource = cors.add(app.router.add_resource("/cors"))
for method in METHODS:
    cors.add(cors_resource.add_route(method, answer))
web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), access_log=None)
