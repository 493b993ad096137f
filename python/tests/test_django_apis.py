"""Django REST framework and Django Ninja, which authenticate inside the view."""

from types import SimpleNamespace

import django_project
import pytest
from django.contrib.auth.models import AnonymousUser
from django.test import Client, override_settings
from django.urls import path
from django.utils.decorators import method_decorator
from ninja import NinjaAPI
from ninja.decorators import decorate_view
from rest_framework.authentication import BaseAuthentication
from rest_framework.decorators import action, api_view, authentication_classes
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from tidegate import Limit
from tidegate.django import exempt, limit

MIDDLEWARE = [django_project.RATE_LIMIT_MIDDLEWARE, f"{__name__}.set_anonymous_user"]
authenticated_names = []


def set_anonymous_user(get_response):
    def middleware(request):
        request.user = AnonymousUser()
        return get_response(request)

    return middleware


def get_user_id(request):
    return request.user.pk


def find_user(request):
    name = request.GET.get("user")
    authenticated_names.append(name)
    return name and SimpleNamespace(pk=name, is_authenticated=True)


async def find_user_async(request):
    return find_user(request)


class QueryAuthentication(BaseAuthentication):
    def authenticate(self, request):
        if user := find_user(request):
            return user, None
        raise AuthenticationFailed

    def authenticate_header(self, request):
        return "Query"


class Items(APIView):
    authentication_classes = (QueryAuthentication,)

    def get(self, request):
        return Response([])

    def get_exception_handler(self):
        default = super().get_exception_handler()
        return lambda *args: default(*args) or pytest.fail("a denial reached the handler")


@limit("1/hour", key=get_user_id)
class LimitedItems(Items):
    pass


@method_decorator(limit("1/hour", key=get_user_id), name="get")
class LimitedMethod(Items):
    pass


@limit("1/hour", key=get_user_id)
@api_view()
@authentication_classes([QueryAuthentication])
def limited_function(request):
    return Response([])


@exempt
class ExemptItems(Items):
    pass


class Orders(ViewSet):
    authentication_classes = (QueryAuthentication,)

    @method_decorator(exempt)
    def list(self, request):
        return Response([])

    def create(self, request):
        return Response([])

    @exempt
    @action(detail=False)
    def recent(self, request):
        return Response([])


@api_view()
@authentication_classes([QueryAuthentication])
@exempt
def exempt_function(request):
    return Response([])


api = NinjaAPI(auth=find_user, urls_namespace=__name__)


@api.get("/items")
def get_items(request):
    return {"is_anonymous": request.user.is_anonymous}


@api.get("/async-items", auth=find_user_async)
async def get_items_async(request):
    return []


@api.get("/limited")
@limit("1/hour", key=get_user_id)
def get_limited(request):
    return []


@api.get("/limited-view")
@decorate_view(limit("1/hour", key=get_user_id))
def get_limited_view(request):
    return []


@api.get("/orders")
@exempt
def get_orders(request, page: int = 1):
    return []


@api.post("/orders")
def create_order(request):
    return []


@exempt
@api.get("/above")
def get_above(request):
    return []


router = SimpleRouter(trailing_slash=False)
router.register("drf/orders", Orders, basename="orders")
urlpatterns = [
    path("drf/items", Items.as_view()),
    path("drf/limited-class", LimitedItems.as_view()),
    path("drf/limited-method", LimitedMethod.as_view()),
    path("drf/limited-function", limited_function),
    path("drf/limited-route", limit("1/hour", key=get_user_id)(Items.as_view())),
    path("drf/exempt-class", ExemptItems.as_view()),
    path("drf/exempt-function", exempt_function),
    *router.urls,
    path("ninja/", api.urls),
]


@pytest.fixture(params=["sync", "async"])
def get(request):
    with django_project.serve_project(request.param, __name__, MIDDLEWARE) as get:
        yield get


@pytest.mark.parametrize("url", ["/drf/items", "/ninja/items", "/ninja/async-items"])
def test_the_settings_limit_counts_by_user_and_failed_logins_by_address(get, url):
    authenticated_names.clear()
    names = ["a", "b", "a", "", ""]
    with override_settings(TIDEGATE={"limits": [Limit("1/hour", key=get_user_id)]}):
        statuses = [get(f"{url}?user={name}").status_code for name in names]
    assert statuses == [200, 200, 429, 401, 429]
    assert authenticated_names == names


@pytest.mark.parametrize("middleware", [MIDDLEWARE, MIDDLEWARE[1:]], ids=len)
@pytest.mark.parametrize(
    "url",
    [
        *(f"/drf/limited-{kind}" for kind in ("class", "method", "function", "route")),
        *("/ninja/limited", "/ninja/limited-view"),
    ],
)
def test_a_decorator_counts_by_user(get, url, middleware):
    with override_settings(MIDDLEWARE=middleware):
        responses = [get(f"{url}?user={name}") for name in "aba"]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert [response["RateLimit-Remaining"] for response in responses] == ["0"] * 3


@pytest.mark.parametrize("url", ["/drf/items", "/ninja/items"])
def test_a_key_function_that_needs_a_user_leaves_a_401_and_address_limits_in_force(get, url):
    limits = [
        Limit("9/hour", key=lambda request: request.auth.pk),
        Limit("2/hour", skip=lambda request: False),
    ]
    with override_settings(TIDEGATE={"limits": limits}):
        assert [get(url).status_code for _ in range(3)] == [401, 401, 429]


def test_a_ninja_operation_keeps_its_own_request_user(get):
    with override_settings(TIDEGATE={"limits": [Limit("1/hour", key=get_user_id)]}):
        assert get("/ninja/items?user=a").json() == {"is_anonymous": True}


@pytest.mark.parametrize("key", ["ip", get_user_id], ids=["early", "late"])
def test_exempt_covers_just_the_views_and_methods_that_it_decorates(get, key):
    exempt_urls = ["/drf/exempt-class", "/drf/exempt-function", "/drf/orders", "/drf/orders/recent"]
    with override_settings(TIDEGATE={"limits": [Limit("0/hour", key=key)]}):
        for url in (*exempt_urls, "/ninja/orders", "/ninja/above"):
            assert get(f"{url}?user=a").status_code == 200, url
        for url in ("/drf/orders", "/ninja/orders"):
            assert Client().post(f"{url}?user=a").status_code == 429, url


def test_a_limit_above_ninjas_decorator_is_an_error():
    with pytest.raises(TypeError, match="below Ninja's decorator"):
        limit("1/hour")(get_items)
