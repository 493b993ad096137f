"""Two Flask apps from one factory in one process. The header `X-App` picks the second."""

import os
from wsgiref.simple_server import make_server

from flask import Flask, request

from tests.workers.apps.common import OPTIONS, answer, limits
from tidegate.flask import Gate


def create_app():
    flask = Flask(__name__)
    gate = Gate(flask, limits=limits(), **OPTIONS)

    @flask.get("/stats")
    def stats():
        stats = gate.stats()
        return [stats.store, stats.allowed, stats.denied]

    @flask.get("/<path>")
    def anything(path):
        return answer(request.path)

    return flask


first, second = create_app(), create_app()


def app(environ, start_response):
    def start(status, headers, *rest):
        return start_response(status, [*headers, ("X-Worker", str(os.getpid()))], *rest)

    return (second if "HTTP_X_APP" in environ else first)(environ, start)


if __name__ == "__main__":
    make_server("127.0.0.1", int(os.environ["PORT"]), app).serve_forever()
