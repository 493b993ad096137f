"""An aiohttp app on the port in PORT. The argument selects `run_app` or `AppRunner`."""

import asyncio
import os
import sys

from aiohttp import web

from tests.workers.apps.common import OPTIONS, answer, limits
from tidegate.aiohttp import rate_limit


async def handle(request):
    return web.Response(text=answer(request.path))


async def run_site(app, port):
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    await asyncio.Event().wait()


app = web.Application(middlewares=[rate_limit(limits=limits(), **OPTIONS)])
app.router.add_get("/{path}", handle)
if sys.argv[1] == "run_app":
    web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]))
else:
    asyncio.run(run_site(app, int(os.environ["PORT"])))
