import asyncio

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tidegate import Limit
from tidegate.aiohttp import rate_limit


async def stream(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b"tide")
    await request["rate_limit"].settle_async("tokens", 3)
    return response


async def guess(request):
    raise web.HTTPOk if "right" in request.query else web.HTTPUnauthorized


async def broken(request):
    raise LookupError


def fetch(middlewares, *paths, prefix=None, outer=()):
    async def mark(request, response):
        response.headers["X-Signal"] = "sent"

    async def main():
        app = web.Application(middlewares=middlewares)
        app.add_routes([web.get(f"/{each.__name__}", each) for each in (stream, guess, broken)])
        app.on_response_prepare.append(mark)
        if prefix:
            app, inner = web.Application(middlewares=outer), app
            app.add_subapp(prefix, inner)
        async with TestClient(TestServer(app, host="127.0.0.1")) as client:
            responses = []
            for path in paths:
                responses.append(await client.get(path))
                await responses[-1].read()
            return responses

    return asyncio.run(main())


def test_a_stream_has_the_headers_and_settles(on_each_store):
    gate = rate_limit(limits=[Limit("10/hour", name="tokens", cost=8)], **on_each_store)
    [response] = fetch([gate], "/stream")
    assert (response.headers["RateLimit-Remaining"], response.headers["X-Signal"]) == ("2", "sent")
    assert gate.peek("tokens", "127.0.0.1").remaining == 7


def test_count_when_sees_a_raised_response():
    gate = rate_limit(limits=[Limit("1/hour", count_when=lambda response: response.status == 401)])
    responses = fetch([gate], "/guess?right", "/guess?right", "/guess", "/guess?right")
    assert [response.status for response in responses] == [200, 200, 401, 429]


def test_stacked_middleware_send_the_tightest_headers_once_even_with_a_404_or_500():
    async def user(request):
        return "someone"

    outer, inner = (
        rate_limit(limits=[Limit("9/hour")]),
        rate_limit(limits=[Limit("2/hour", key=user)]),
    )
    responses = fetch([outer, inner], "/missing", "/broken", "/guess")
    assert [response.status for response in responses] == [404, 500, 429]
    remaining = [response.headers.getall("RateLimit-Remaining") for response in responses]
    assert remaining == [["1"], ["0"], ["0"]]


def test_a_sub_applications_path_is_covered_without_its_prefix():
    gate = rate_limit(limits=[Limit("1/hour", path="/guess")])
    responses = fetch([gate], "/admin/guess", "/admin/guess", prefix="/admin")
    assert [response.status for response in responses] == [401, 429]


def test_a_middleware_of_both_an_application_and_its_sub_application_charges_once():
    gate = rate_limit(limits=[Limit("2/hour"), Limit("2/hour", path="/guess", name="guess")])
    responses = fetch([gate], *["/admin/guess"] * 3, prefix="/admin", outer=[gate])
    assert [response.status for response in responses] == [401, 401, 429]
    assert gate.peek("guess", "127.0.0.1").remaining == 0
