"""A leaky bucket holds requests and lets them through evenly spaced."""

import select
import time

from tests.http.answers import fill_queue
from tests.http.frameworks import UNDER_GUNICORN
from tests.support import in_parallel

INTERVAL = 1 / 20
# Timers round to a millisecond, and an event loop starts one from a slightly stale reading.
EARLY = 0.02


def test_simultaneous_requests_reach_the_handler_no_faster_than_the_rate(app, visitor):
    started = time.time()
    responses = in_parallel(lambda: visitor.get("/queue"), 20)
    handled = sorted(response.json()["at"] for response in responses if response.status == 200)
    assert {response.status for response in responses} <= {200, 429}
    # A waiting request holds a sync worker, so there only one waits at a time.
    assert len(handled) >= (2 if app.framework in UNDER_GUNICORN else 20)
    # Load can make a request late but never early, so each is held to its earliest turn.
    early = [turn for turn, at in enumerate(handled) if at < started + turn * INTERVAL - EARLY]
    assert early == []


def test_overflow_gets_429_and_other_routes_answer_while_requests_wait(app, visitor):
    waiting = 1 if app.framework in UNDER_GUNICORN else 2
    assert visitor.get("/slow-queue").status == 200
    with fill_queue(visitor, "/slow-queue", waiting) as held:
        assert visitor.get("/free").status == 200
        assert select.select(held, [], [], 0)[0] == [], "a request did not wait for its turn"
