from flask import Flask, Response, abort, g, request
from flask_cors import CORS

from tests.http.apps.contract import AUTHENTICATED_PATHS, METHODS, ROUTES, Contract
from tidegate.flask import Gate

contract = Contract(lambda request, name: request.headers.get(name))
app = Flask(__name__)
gate = Gate(app, **contract.gate_options(lambda status, text: Response(text, status)))
CORS(app, resources="/cors")


@app.before_request
def authenticate():
    if request.path in AUTHENTICATED_PATHS:
        g.user = contract.authenticate(request) or abort(401)


def answer(**parameters):
    status, body = contract.answer(request.url_rule.rule, request, g.get("rate_limit"), gate)
    return body, status


def add_limited_route(route, rule):
    app.add_url_rule(route, route, gate.limit(rule)(answer), methods=METHODS)


for route in [*ROUTES, "/cors", "/each/a/<item>"]:
    methods = [*METHODS, "OPTIONS"] if route == "/login" else METHODS
    app.add_url_rule(route, route, answer, methods=methods)
add_limited_route("/refund", "1/hour")
add_limited_route("/twin/a", "2/hour")
add_limited_route("/twin/b", "2/hour")


@app.route("/inline", methods=METHODS)
def inline():
    return gate.limit("2/hour")(answer)()


@app.route("/items/<item>", methods=METHODS)
@gate.limit("3/hour")
def items(item):
    return {"ok": True}


@app.route("/loose", methods=METHODS)
@gate.limit("10/hour")
def loose():
    return {"ok": True}


@app.route("/account", methods=METHODS)
@gate.limit("2/hour", key=lambda request: g.user)
def account():
    return {"ok": True}


@app.route("/stream", methods=METHODS)
def stream():
    # The stream outlives the request's context, and so the proxy for the request.
    return Response(contract.stream(request._get_current_object(), g.rate_limit))
