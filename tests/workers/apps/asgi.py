"""A plain ASGI app. Run as a script, it starts uvicorn as many projects do."""

import os
import sys

from tests.workers.apps.common import OPTIONS, answer, limits
from tidegate.asgi import RateLimitMiddleware


async def handle(scope, receive, send):
    body = answer(scope["path"]).encode()
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": body})


limited = RateLimitMiddleware(handle, limits=limits(), **OPTIONS)


async def app(scope, receive, send):
    async def send_with_worker(message):
        if message["type"] == "http.response.start":
            worker = (b"x-worker", str(os.getpid()).encode())
            message = {**message, "headers": [*message["headers"], worker]}
        await send(message)

    if scope["type"] == "http":
        await limited(scope, receive, send_with_worker)


if __name__ == "__main__":
    import uvicorn

    uvicorn.run("tests.workers.apps.asgi:app", port=int(sys.argv[1]), workers=4)
