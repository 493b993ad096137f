import json
from http import HTTPStatus

from tests.http.apps.contract import AUTHENTICATED_PATHS, Contract, route_of
from tidegate.wsgi import RateLimitMiddleware

contract = Contract(lambda environ, name: environ.get(f"HTTP_{name.upper().replace('-', '_')}"))


def response(status, chunks):
    def respond(environ, start_response):
        start_response(f"{status} {HTTPStatus(status).phrase}", [])
        return chunks

    return respond


def routes(environ, start_response):
    route, decision = route_of(environ["PATH_INFO"]), environ["tidegate.rate_limit"]
    if route == "/stream":
        return response(200, contract.stream(environ, decision))(environ, start_response)
    status, body = contract.answer(route, environ, decision, gate)
    return response(status, [json.dumps(body).encode()])(environ, start_response)


inner = RateLimitMiddleware(routes, **contract.inner_options())


def authenticate(environ, start_response):
    refused = environ["PATH_INFO"] in AUTHENTICATED_PATHS and not contract.authenticate(environ)
    return (response(401, []) if refused else inner)(environ, start_response)


gate = RateLimitMiddleware(
    authenticate,
    **contract.gate_options(
        lambda status, text: response(status, [text.encode()]), has_router=False
    ),
)


def app(environ, start_response):
    if not contract.is_cors_request(environ["PATH_INFO"], environ):
        return gate(environ, start_response)

    def start_with_cors(status, headers):
        return start_response(status, [*headers, ("Access-Control-Allow-Origin", "*")])

    is_preflight = environ["REQUEST_METHOD"] == "OPTIONS"
    return (response(204, []) if is_preflight else gate)(environ, start_with_cors)
