import django
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.test import Client, override_settings
from django.urls import path
from django.utils.asyncio import async_unsafe
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from django_project import RATE_LIMIT_MIDDLEWARE, serve_project

from tidegate import Limit
from tidegate.django import exempt, gate, limit

MIDDLEWARE = [RATE_LIMIT_MIDDLEWARE, f"{__name__}.authenticate"]

lookups = []


def authenticate(get_response):
    def middleware(request):
        request.user = request.GET.get("user")
        lookups.append(request.user)
        return get_response(request)

    return middleware


def set_oauth_scope(get_response):
    def middleware(request):
        request.scope = "read write"
        return get_response(request)

    return middleware


def plain(request):
    return HttpResponse(
        str(request.rate_limit.remaining), status=int(request.GET.get("status", 200))
    )


async def awaiting(request):
    return plain(request)


# As the database is, this raises on an event loop.
@async_unsafe
def user(request):
    return request.GET.get("user")


@limit("2/hour")
class Whole(View):
    def get(self, request):
        return plain(request)


@limit("2/hour", key=user)
class WholeAsync(View):
    async def get(self, request):
        return plain(request)


class Method(View):
    @method_decorator(limit("2/hour"))
    def get(self, request):
        return plain(request)


@exempt
class Health(View):
    def get(self, request):
        return plain(request)


class Item(View):
    @method_decorator(exempt)
    def get(self, request):
        return plain(request)


def careless(view):
    return lambda request: view(request)


def protected(view):
    return never_cache(limit("2/hour")(view))


def throttled(rule, **options):
    return lambda view: limit(rule, **options)(view)


class Page(View):
    def get(self, request):
        return plain(request)


@method_decorator(protected, name="dispatch")
class Protected(Page):
    pass


@method_decorator([protected, careless], name="dispatch")
class Careless(Page):
    pass


@method_decorator([throttled("3/hour"), throttled("1/hour", key=user)], name="get")
class Stacked(Page):
    pass


class ProtectedAsync(View):
    @method_decorator(protected)
    async def get(self, request):
        return plain(request)


urlpatterns = [
    path("protected", Protected.as_view()),
    path("protected-async", ProtectedAsync.as_view()),
    path("careless", Careless.as_view()),
    path("stacked", Stacked.as_view()),
    path("free", exempt(plain)),
    path("free-async", exempt(awaiting)),
    path("item", Item.as_view()),
    path("", plain),
    path("function", limit("2/hour")(plain)),
    path("async", limit("2/hour", key=user)(awaiting)),
    path("guess", limit("2/hour", count_when=lambda response: response.status_code == 401)(plain)),
    path("class", Whole.as_view()),
    path("async-class", WholeAsync.as_view()),
    path("method", Method.as_view()),
    path("health", Health.as_view()),
]


@pytest.fixture(params=["sync", "async"])
def get(request):
    with serve_project(request.param, __name__, MIDDLEWARE) as get:
        yield get


@pytest.mark.parametrize("middleware", [MIDDLEWARE, MIDDLEWARE[:1], []], ids=len)
@pytest.mark.parametrize("url", ["/function", "/async", "/class", "/async-class", "/method"])
def test_a_decorator_limits_each_kind_of_view_with_or_without_the_middleware(get, url, middleware):
    with override_settings(MIDDLEWARE=middleware):
        responses = [get(url) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert [response["RateLimit-Remaining"] for response in responses] == ["1", "0", "0"]


@pytest.mark.parametrize("middleware", [MIDDLEWARE, MIDDLEWARE[:1], []], ids=len)
def test_only_failed_guesses_stay_counted(get, middleware):
    with override_settings(MIDDLEWARE=middleware):
        statuses = [get(f"/guess?status={n}").status_code for n in (200, 200, 200, 401, 401, 200)]
    assert statuses == [200, 200, 200, 401, 401, 429]


def test_a_decorator_that_is_applied_anew_for_each_request_has_one_budget_a_view(get):
    urls = ["/protected", "/careless"]
    if django.VERSION >= (5, 2):  # Before that, `method_decorator` breaks an async method.
        urls.append("/protected-async")
    for url in urls:
        assert [get(url).status_code for _ in range(3)] == [200, 200, 429], url
    assert gate.stats().keys == len(urls)


def test_limits_that_one_line_stacks_on_a_method_stay_apart(get):
    statuses = [get(f"/stacked?user={name}").status_code for name in "aabcd"]
    assert statuses == [200, 429, 200, 200, 429]


def test_workers_agree_on_such_limits_whichever_view_is_asked_first(get):
    def names(*urls):
        with override_settings(TIDEGATE={}):
            for denials, url in urls:
                for _ in range(2 + denials):
                    get(url)
            return [denied.limit for denied in gate.top_denied()]

    first = names((1, "/protected"), (2, "/careless"))
    assert len(set(first)) == 2
    assert names((2, "/careless"), (1, "/protected")) == first


def test_address_limits_run_first_and_function_limits_where_the_user_is_known(get):
    lookups.clear()
    limits = [Limit("3/hour", name="all"), Limit("1/hour", key=lambda request: request.user)]
    with override_settings(TIDEGATE={"LIMITS": limits}):
        assert [get(f"/?user={name}").status_code for name in "aabc"] == [200, 429, 200, 429]
        assert lookups == ["a", "a", "b"]
        assert get("/health").status_code == 200
        gate.reset("all", "127.0.0.1")
        assert get("/?user=c").status_code == 200


def test_a_middleware_that_is_listed_twice_charges_once(get):
    limits = [Limit("2/hour"), Limit("2/hour", key=lambda request: "user")]
    with override_settings(TIDEGATE={"limits": limits}, MIDDLEWARE=MIDDLEWARE[:1] * 2):
        assert [get("/").status_code for _ in range(3)] == [200, 200, 429]


def test_a_wsgi_request_with_a_scope_attribute_is_read_as_wsgi():
    middleware = [f"{__name__}.set_oauth_scope", *MIDDLEWARE]
    options = {"limits": [Limit("1/hour")]}
    with override_settings(TIDEGATE=options, MIDDLEWARE=middleware, ROOT_URLCONF=__name__):
        responses = [Client().get("/", REMOTE_ADDR=f"203.0.113.{host}") for host in (1, 2, 1)]
    assert [response.status_code for response in responses] == [200, 200, 429]


def test_exempt_applies_only_to_what_it_wraps(get):
    with override_settings(TIDEGATE={"limits": [Limit("0/hour")]}):
        statuses = [get(url).status_code for url in ("/free", "/free-async", "/item", "/")]
        assert statuses == [200, 200, 200, 429]
        assert Client().post("/item").status_code == 429


def test_django_writes_no_log_line_for_each_denial(get, caplog):
    with override_settings(TIDEGATE={"limits": [Limit("0/hour")]}):
        assert [get("/").status_code, get("/health?status=400").status_code] == [429, 400]
    logged = [record.status_code for record in caplog.records if record.name == "django.request"]
    assert logged == [400]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"TIDEGATE": {"limitz": []}}, TypeError, "limitz"),
        ({"TIDEGATE": [Limit("5/s")]}, ImproperlyConfigured, "must be a dict"),
    ],
)
def test_invalid_settings_fail_at_start_up(changes, error, message):
    with override_settings(MIDDLEWARE=MIDDLEWARE, **changes), pytest.raises(error, match=message):
        get_wsgi_application()


def test_limits_without_the_middleware_are_an_error():
    changes = override_settings(TIDEGATE={"limits": [Limit("5/s")]}, MIDDLEWARE=[])
    with changes, pytest.raises(ImproperlyConfigured, match="MIDDLEWARE"):
        limit("1/s")(plain)
