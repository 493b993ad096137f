"""The part of ../README.md that is the same in every Python framework.

A framework's app supplies `header(request, name)`, its routing and its responses.
"""

import logging
import os
import re
import time

from tidegate import Limit

logging.basicConfig()
logging.getLogger("tidegate").setLevel(logging.DEBUG)

METHODS = ["GET", "HEAD", "POST"]
CHUNKS = [b"one", b"two", b"three"]
# Those without a later stage or a stream, which each framework writes in its own way.
ROUTES = [
    *("/free", "/login", "/read", "/api/orders", "/api/users", "/global", "/shared/a", "/shared/b"),
    *("/plan", "/cost", "/skip", "/message", "/custom", "/shadow/only", "/shadow/enforced", "/ban"),
    *("/basic", "/guess", "/broken", "/queue", "/slow-queue", "/peek", "/reset"),
    *("/guarded/account", "/tuple", "/own", "/confirm", "/abandon", "/each/b"),
]
LIMITED_ROUTES = ["/loose", "/refund", "/twin/a", "/twin/b"]
AUTHENTICATED_PATHS = ("/account", "/guarded/account")


def route_of(path):
    """The router of the apps that have no framework. `None` is a 404."""
    if re.fullmatch("/items/[^/]+", path):
        return "/items"
    return path if path in (*ROUTES, *LIMITED_ROUTES, "/account", "/cors", "/stream") else None


def site_options():
    """What every gate of the app is given."""
    options = {
        "name": os.environ["APP_NAME"],
        "timeout": 30,
        "exempt_addresses": ["127.255.0.0/16"],
    }
    if proxies := os.environ.get("TRUSTED_PROXIES"):
        options["trusted_proxies"] = int(proxies) if proxies.isdigit() else [proxies]
    if header := os.environ.get("CLIENT_ADDRESS_HEADER"):
        options["client_address_header"] = header
    if dialect := os.environ.get("HEADERS"):
        options["headers"] = [dialect]
    return options


class Contract:
    def __init__(self, header):
        self.header = header

    def report(self, event, request):
        # One write, so that workers' lines do not mix.
        os.write(1, f"{event} {self.header(request, 'X-Trace')}\n".encode())

    def gate_options(
        self, create_response, status=lambda response: response.status_code, has_router=True
    ):
        """`create_response(status, text)` returns a response for `on_denied`."""

        def on_denied(request, decision):
            return create_response(418, "custom") if self.header(request, "X-Custom") else None

        limits = self.limits(status, create_response)
        if has_router:
            limits.append(Limit("2/hour", path="/each/*", per_route=True))
        return {**site_options(), "limits": limits, "on_denied": on_denied}

    def limits(self, status, create_response):
        header = self.header

        def create_callback(name, get_result):
            def callback(request):
                if header(request, "X-Throw") == name:
                    raise LookupError(f"the {name} function failed")
                return get_result(request)

            return callback

        def get_user_and_tenant(request):
            return header(request, "X-User"), header(request, "X-Tenant")

        def plan(request):
            self.report("plan", request)
            return {"member": "4/hour", "staff": None}.get(header(request, "X-Plan"), "2/hour")

        def broken(request):
            raise LookupError("no such user")

        return [
            Limit("3/hour", path="/basic", name="basic"),
            Limit("3/hour", path="/login"),
            Limit("2/hour", path="/read", methods=["GET"]),
            Limit("5/hour", path="/api/*", name="api-address"),
            Limit("2/hour", path="/api/*", name="api-key", key="header:X-API-Key"),
            Limit("2/hour", path="/global", key="global"),
            Limit("2/hour", path="/shared/a", name="shared"),
            Limit("2/hour", path="/shared/b", name="shared"),
            Limit("10/hour", path="/items/*"),
            Limit("2/hour", path="/loose"),
            Limit("4/hour", path="/account"),
            Limit("6/hour", path="/plan"),
            Limit(plan, path="/plan", key=self.user),
            Limit("10/hour", path="/cost", cost=lambda request: int(header(request, "X-Cost"))),
            Limit("1/hour", path="/skip", skip=lambda request: bool(header(request, "X-Skip"))),
            Limit("3/hour", path="/guess", name="guess", count_when=lambda r: status(r) == 401),
            Limit("1/hour", path="/broken", key=broken),
            Limit("1/hour", path="/message", message='Slow down, "please".'),
            Limit("1/hour", path="/custom"),
            Limit("1/hour", path="/shadow/*", name="trial", shadow=True),
            Limit("3/hour", path="/shadow/enforced"),
            Limit("1/hour", path="/ban", name="ban", ban=24 * 3600),
            Limit("1000/hour", path="/stream", name="tokens", cost=400),
            Limit("20/s queue 20", path="/queue"),
            Limit("1/minute queue 3", path="/slow-queue"),
            Limit(
                "2/hour",
                path="/guarded/*",
                skip=create_callback("skip", lambda request: header(request, "X-Skip")),
                cost=create_callback("cost", lambda request: 1),
            ),
            Limit("4/hour", path="/refund", key="header:X-Tenant"),
            Limit("2/hour", path="/tuple", key=get_user_and_tenant),
            Limit("1/hour", path="/own", on_denied=lambda *_: create_response(409, "own")),
            Limit("2/hour", path="/confirm", ban=24 * 3600, count_when=lambda r: status(r) == 401),
            Limit("1/s queue 4", path="/abandon"),
            Limit("2/hour", path="/cors"),
        ]

    def inner_options(self):
        """The later stages, for a framework that writes them as a second middleware."""
        limits = [
            Limit("3/hour", path="/items/*"),
            Limit("10/hour", path="/loose"),
            Limit("2/hour", path="/account", key=self.user),
            Limit("1/hour", path="/refund"),
            *(Limit("2/hour", path=path) for path in ("/twin/a", "/twin/b")),
        ]
        return {**site_options(), "limits": limits}

    def is_cors_request(self, path, request):
        return path == "/cors" and self.header(request, "Origin")

    def user(self, request):
        return self.header(request, "X-User")

    def authenticate(self, request):
        self.report("authenticate", request)
        return self.user(request)

    def answer(self, route, request, decision, gate):
        """The status and JSON body for a route. It may block, so event loops use a thread."""
        name, key = self.header(request, "X-Name"), self.header(request, "X-Key")
        match route:
            case None:
                return 404, {}
            case "/basic":
                return 200, {"remaining": decision and decision.remaining}
            case "/guess" | "/confirm":
                self.report("guess", request)
                time.sleep(int(self.header(request, "X-Wait-Ms") or 0) / 1000)
                return 200 if self.header(request, "X-Password") == "right" else 401, {}
            case "/broken":
                self.report("reached", request)
            case "/abandon":
                self.report("handled", request)
            case "/queue" | "/slow-queue":
                return 200, {"at": time.time()}
            case "/peek":
                return 200, {"remaining": gate.peek(name, key).remaining}
            case "/reset":
                gate.reset(name, key)
        return 200, {"ok": True}

    def stream(self, request, decision):
        yield from CHUNKS
        decision.settle("tokens", int(self.header(request, "X-Tokens")))
        self.report("settled", request)

    async def stream_async(self, request, decision):
        for chunk in CHUNKS:
            yield chunk
        await decision.settle_async("tokens", int(self.header(request, "X-Tokens")))
        self.report("settled", request)
