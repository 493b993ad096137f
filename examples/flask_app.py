"""A Flask app with a limited login and a limited API.

Run it with `flask --app examples/flask_app run`, or under any number of gunicorn workers.
"""

from flask import Flask

from tidegate import Limit
from tidegate.flask import Gate

app = Flask(__name__)
gate = Gate(
    app,
    limits=[
        # Without the limit by address, each invented API key would bring a new budget.
        Limit("1000/minute", path="/api/*"),
        Limit("5/s burst 20", path="/api/*", key="header:X-API-Key"),
    ],
)


@app.post("/login")
@gate.limit("5/minute")
def login() -> dict[str, str]:
    return {"message": "Welcome"}


@app.get("/api/tides")
def tides() -> dict[str, str]:
    return {"high": "06:12", "low": "12:31"}
