"""The store comes from TIDEGATE_STORE; the timeout and the policy are the defaults."""

from flask import Flask, g

from tidegate.flask import Gate

app = Flask(__name__)
gate = Gate(app, name="outages")


@app.get("/wide")
@gate.limit("1000000/hour", key="header:X-User")
def wide():
    return "local" if g.rate_limit.degraded else "exact"


@app.get("/narrow")
@gate.limit("10/hour", key="header:X-User")
def narrow():
    return "done"
