"""A decorator's denial ends the request, wherever the decorated function is called from."""

import contextlib
import functools

import pytest
from django.core.signals import got_request_exception
from django.http import HttpResponse, JsonResponse
from django.test import RequestFactory, override_settings
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from django_project import RATE_LIMIT_MIDDLEWARE, serve_project

from tidegate import Limit
from tidegate.django import RateLimitExceeded, exempt, gate, limit


@limit("2/hour")
def verify_code(request):
    return False


@limit("2/hour")
async def verify_code_async(request):
    return False


def respond(request):
    return HttpResponse("ok")


def call_helper(request):
    return HttpResponse(status=200 if verify_code(request) else 401)


async def call_helper_async(request):
    return HttpResponse(status=200 if await verify_code_async(request) else 401)


def swallow_denial(request):
    with contextlib.suppress(Exception):
        return call_helper(request)
    return HttpResponse("fallback")


def translate_denial(request):
    try:
        return call_helper(request)
    except Exception as error:
        raise LookupError from error


def as_json(view):
    return functools.wraps(view)(lambda request: JsonResponse({"ok": view(request)}, status=401))


def verifying_middleware(get_response):
    def middleware(request):
        return call_helper(request) if request.path == "/middleware" else get_response(request)

    return middleware


def rejecting_middleware(get_response):
    def middleware(request):
        return HttpResponse(status=401) if "reject" in request.GET else get_response(request)

    return middleware


@limit("2/hour")
def handler404(request, exception):
    return HttpResponse(status=404)


class Account(View):
    @method_decorator(limit("2/hour"))
    def get(self, request):
        return respond(request)

    @method_decorator(limit("2/hour"))
    def post(self, request):
        return respond(request)


urlpatterns = [
    path("helper", call_helper),
    path("async-helper", call_helper_async),
    path("swallow", swallow_denial),
    path("translate", translate_denial),
    path("wrapped", as_json(verify_code)),
    path("account", Account.as_view()),
    path("free", exempt(respond)),
    path("page", respond),
]


@pytest.fixture(params=["sync", "async"])
def get(request):
    with serve_project(request.param, __name__, [RATE_LIMIT_MIDDLEWARE]) as get:
        yield get


@pytest.mark.parametrize("middleware", [[RATE_LIMIT_MIDDLEWARE], []], ids=len)
@pytest.mark.parametrize(
    "url",
    ["/helper", "/async-helper", "/swallow", "/translate", "/wrapped", "/middleware", "/missing"],
)
def test_a_denial_ends_the_request_with_its_429(get, url, middleware):
    reported = []

    def report_exception(request, **_):
        reported.append(request)

    got_request_exception.connect(report_exception)
    with override_settings(MIDDLEWARE=[*middleware, f"{__name__}.verifying_middleware"]):
        responses = [get(url) for _ in range(3)]
    admitted_status = 404 if url == "/missing" else 401
    assert [response.status_code for response in responses] == [admitted_status] * 2 + [429]
    assert (responses[2].json()["error"], responses[2]["Retry-After"]) == ("rate_limited", "3600")
    assert reported == []


def test_a_view_that_a_test_calls_directly_raises_its_denial(get):
    view = limit("1/hour")(respond)
    assert view(RequestFactory().get("/"))["RateLimit-Remaining"] == "0"
    with pytest.raises(RateLimitExceeded) as denial:
        view(RequestFactory().get("/"))
    assert (denial.value.response.status_code, denial.value.decision.limit) == (429, 1)


def test_a_methods_limit_is_identified_by_that_method(get):
    assert [get("/account").status_code for _ in range(3)] == [200, 200, 429]
    assert gate.top_denied()[0].limit == f"{__name__}.Account.get by ip #1"


@pytest.mark.parametrize(
    ("url", "expected"),
    [("/page?reject", [401, 401, 429]), ("/page", [200, 200, 429]), ("/free?reject", [401] * 3)],
)
def test_a_limit_with_a_skip_function_counts_a_middlewares_401(get, url, expected):
    middleware = [RATE_LIMIT_MIDDLEWARE, f"{__name__}.rejecting_middleware"]
    limits = [Limit("2/hour", skip=lambda request: False)]
    with override_settings(TIDEGATE={"limits": limits}, MIDDLEWARE=middleware):
        assert [get(url).status_code for _ in range(3)] == expected
