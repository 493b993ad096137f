"""Django with plain views under WSGI, or async views under ASGI. This module is its URLconf."""

import asyncio
import logging

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.utils.deprecation import MiddlewareMixin

from tests.http.apps.contract import AUTHENTICATED_PATHS, ROUTES, Contract
from tidegate.django import gate, limit

contract = Contract(lambda request, name: request.headers.get(name))
urlpatterns = []
# Django itself logs the path of each 4xx answer.
logging.getLogger("django.request").setLevel(logging.ERROR)
settings.configure(
    ALLOWED_HOSTS=["*"],
    LOGGING_CONFIG=None,
    CORS_ALLOW_ALL_ORIGINS=True,
    CORS_URLS_REGEX="^/cors$",
    MIDDLEWARE=[
        "corsheaders.middleware.CorsMiddleware",
        "tidegate.django.RateLimitMiddleware",
        f"{__name__}.Authentication",
    ],
    ROOT_URLCONF=__name__,
    TIDEGATE=contract.gate_options(lambda status, text: HttpResponse(text, status=status)),
)


class Authentication(MiddlewareMixin):
    def process_request(self, request):
        if request.path_info in AUTHENTICATED_PATHS:
            request.user = contract.authenticate(request)
            return None if request.user else HttpResponse(status=401)


def answer(request, **parameters):
    route = f"/{request.resolver_match.route}"
    status, body = contract.answer(route, request, request.rate_limit, gate)
    return JsonResponse(body, status=status)


async def answer_async(request, **parameters):
    return await asyncio.to_thread(answer, request)


def stream(request):
    return StreamingHttpResponse(contract.stream(request, request.rate_limit))


async def stream_async(request):
    return StreamingHttpResponse(contract.stream_async(request, request.rate_limit))


def inline(request):
    return limit("2/hour")(answer)(request)


async def inline_async(request):
    return await limit("2/hour")(answer_async)(request)


def add_routes(answer, stream, inline):
    urlpatterns.extend(path(route[1:], answer) for route in [*ROUTES, "/cors", "/each/a/<item>"])
    for route, rule in [("refund", "1/hour"), ("twin/a", "2/hour"), ("twin/b", "2/hour")]:
        urlpatterns.append(path(route, limit(rule)(answer)))
    urlpatterns.append(path("inline", inline))
    urlpatterns.append(path("items/<item>", limit("3/hour")(answer)))
    urlpatterns.append(path("loose", limit("10/hour")(answer)))
    urlpatterns.append(path("account", limit("2/hour", key=lambda request: request.user)(answer)))
    urlpatterns.append(path("stream", stream))


def wsgi():
    add_routes(answer, stream, inline)
    return get_wsgi_application()


def asgi():
    add_routes(answer_async, stream_async, inline_async)
    return get_asgi_application()
