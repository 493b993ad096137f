"""Runs each adapter under Sentry or OpenTelemetry, whose patches last as long as the process.

Its argument names the tool. For each adapter it prints the statuses of three requests under a
limit of two, and how many of them the tool traced. Nothing leaves the process.
"""

import asyncio
import json
import sys

from tidegate import Limit

TOOL = sys.argv[1]
IS_SENTRY = TOOL == "sentry"
urlpatterns = []


def create_limits():
    return [Limit("9/hour"), Limit("9/hour", key=lambda request: "user")]


def start_sentry():
    import sentry_sdk
    from sentry_sdk.transport import Transport

    items = []

    class MemoryTransport(Transport):
        def capture_envelope(self, envelope):
            items.extend(envelope.items)

    sentry_sdk.init("http://key@127.0.0.1:9/1", transport=MemoryTransport, traces_sample_rate=1.0)

    def take_report():
        sentry_sdk.flush(timeout=60)
        spans = [
            span
            for item in items
            if item.type == "span"
            for span in json.loads(item.get_bytes())["items"]
        ]
        error_count = sum(item.type == "event" for item in items)
        items.clear()
        return sum(span.get("is_segment", False) for span in spans), error_count

    return take_report


def start_opentelemetry():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

    def take_report():
        spans = [
            each for each in exporter.get_finished_spans() if each.kind == trace.SpanKind.SERVER
        ]
        exporter.clear()
        return len(spans), sum(not span.status.is_ok for span in spans)

    return take_report


def request_wsgi(app):
    from werkzeug import Client

    return [Client(app).get("/", buffered=True).status_code for _ in range(3)]


def request_asgi(app):
    from starlette.testclient import TestClient

    return [TestClient(app).get("/").status_code for _ in range(3)]


def run_flask():
    from flask import Flask

    from tidegate.flask import Gate

    app = Flask(__name__)
    app.get("/")(Gate(app, limits=create_limits()).limit("2/hour")(lambda: "ok"))
    if not IS_SENTRY:
        from opentelemetry.instrumentation.flask import FlaskInstrumentor

        FlaskInstrumentor().instrument_app(app)
    return request_wsgi(app)


def run_django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path

    from tidegate.django import limit

    settings.configure(
        ALLOWED_HOSTS=["*"],
        MIDDLEWARE=["tidegate.django.RateLimitMiddleware"],
        ROOT_URLCONF=__name__,
        TIDEGATE={"limits": create_limits()},
    )
    urlpatterns.append(path("", limit("2/hour")(lambda request: HttpResponse())))
    if not IS_SENTRY:
        from opentelemetry.instrumentation.django import DjangoInstrumentor

        DjangoInstrumentor().instrument()
    return request_wsgi(get_wsgi_application())


def run_django_asgi():
    from django.core.asgi import get_asgi_application

    from tidegate.django import gate

    gate.clear()
    return request_asgi(get_asgi_application())


def run_fastapi():
    from fastapi import Depends, FastAPI

    from tidegate.fastapi import Gate

    app = FastAPI()
    gate = Gate(app, limits=create_limits())
    app.get("/", dependencies=[Depends(gate.limit("2/hour"))])(lambda: "ok")
    if not IS_SENTRY:
        from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor

        FastAPIInstrumentor.instrument_app(app)
    return request_asgi(app)


def run_wsgi():
    from werkzeug import Response

    from tidegate.wsgi import RateLimitMiddleware

    if IS_SENTRY:
        from sentry_sdk.integrations.wsgi import SentryWsgiMiddleware as Tracing
    else:
        from opentelemetry.instrumentation.wsgi import OpenTelemetryMiddleware as Tracing
    return request_wsgi(Tracing(RateLimitMiddleware(Response(), limits=[Limit("2/hour")])))


def run_asgi():
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    from tidegate.asgi import RateLimitMiddleware

    app = Starlette(routes=[Route("/", lambda request: Response())])
    app.add_middleware(RateLimitMiddleware, limits=[Limit("2/hour")])
    if not IS_SENTRY:
        from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware

        app.add_middleware(OpenTelemetryMiddleware)
    return request_asgi(app)


def run_aiohttp():
    from aiohttp import web
    from aiohttp.test_utils import TestClient, TestServer

    from tidegate.aiohttp import rate_limit

    if not IS_SENTRY:
        from opentelemetry.instrumentation.aiohttp_server import AioHttpServerInstrumentor

        AioHttpServerInstrumentor().instrument()

    async def respond(request):
        return web.Response()

    async def send_requests():
        app = web.Application(middlewares=[rate_limit(limits=[Limit("2/hour")])])
        app.router.add_get("/", respond)
        async with TestClient(TestServer(app, host="127.0.0.1")) as client:
            return [(await client.get("/")).status for _ in range(3)]

    return asyncio.run(send_requests())


take_report = start_sentry() if IS_SENTRY else start_opentelemetry()
runs = [run_flask, run_django, run_django_asgi, run_fastapi, run_wsgi, run_asgi, run_aiohttp]
print(json.dumps({run.__name__.removeprefix("run_"): [run(), *take_report()] for run in runs}))
