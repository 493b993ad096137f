import uuid

import pytest

from tests.http.frameworks import FRAMEWORKS, App

DEPLOYMENTS = [(framework, store) for framework in FRAMEWORKS for store in ("auto", "redis")]


def pytest_configure(config):
    description = "except_frameworks(*names, reason): the scenario cannot occur in these frameworks"
    config.addinivalue_line("markers", description)


def pytest_collection_modifyitems(items):
    """Applies `except_frameworks`. Parametrizing `app` again would restart the servers."""

    def is_applicable(item):
        marker = item.get_closest_marker("except_frameworks")
        return marker is None or item.callspec.params["app"][0] not in marker.args

    items[:] = filter(is_applicable, items)


@pytest.fixture(scope="package", params=DEPLOYMENTS, ids="-".join)
def app(request):
    """Each framework's app on each store, started once for all the scenarios."""
    framework, store = request.param
    env = {}
    if store == "redis":
        env["TIDEGATE_STORE"] = request.getfixturevalue("redis_server").url
    with App(framework, **env) as server:
        yield server


@pytest.fixture(autouse=True)
def _show_app_output(request):
    """Puts what the app printed during a scenario into the report of its failure."""
    if "app" not in request.fixturenames:
        yield
        return
    app = request.getfixturevalue("app")
    start = len(app.output())
    yield
    print(app.output()[start:])


@pytest.fixture
def visitor(app):
    return app.visitor()


@pytest.fixture
def token():
    """Text that no other scenario uses: a user, an API key or a trace."""
    return uuid.uuid4().hex
