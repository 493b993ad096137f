"""Charges that change after the decision, and limits that do more or less than deny."""

import time

from tests.http.answers import HOUR, budget, limit_headers, peek, statuses, unanswered
from tests.support import in_parallel, wait_until


def test_only_failed_guesses_stay_counted(visitor):
    for _ in range(4):
        assert visitor.post("/guess", {"X-Password": "right"}).status == 200
        # The refund may follow the response.
        wait_until(lambda: peek(visitor, "guess", visitor.source) == 3, "the refund", timeout=20)
    assert statuses(visitor, "/guess", 4, method="POST") == [401, 401, 401, 429]
    assert visitor.post("/guess", {"X-Password": "right"}).status == 429


def test_parallel_guesses_cannot_overshoot(visitor):
    answers = in_parallel(lambda: visitor.post("/guess", {"X-Wait-Ms": "50"}).status, 12)
    assert sorted(answers) == [401] * 3 + [429] * 9


def test_aborted_guess_stays_charged(app, visitor, token):
    with unanswered(visitor, "/guess", {"X-Wait-Ms": "100", "X-Trace": token}):
        app.wait_for("guess", token)
    # Nothing marks the absence of a refund: this outlasts the handler, and so any wrong refund.
    time.sleep(0.2)
    assert peek(visitor, "guess", visitor.source) == 2


def test_shadow_limit_counts_but_denies_nothing_and_sets_no_headers(visitor):
    responses = [visitor.get("/shadow/only") for _ in range(3)]
    assert [(response.status, limit_headers(response)) for response in responses] == [(200, [])] * 3
    assert peek(visitor, "trial", visitor.source) == 0


def test_shadow_limit_leaves_the_other_layers_alone(visitor):
    responses = [visitor.get("/shadow/enforced") for _ in range(4)]
    assert [response.status for response in responses] == [200, 200, 200, 429]
    assert [budget(response) for response in responses] == [(3, 2), (3, 1), (3, 0), (3, 0)]


def test_denial_starts_a_ban_that_outlasts_the_rule(visitor):
    assert visitor.get("/ban").status == 200
    for _ in range(2):
        response = visitor.get("/ban")
        assert response.status == 429
        assert 24 * HOUR - 120 <= int(response.headers["Retry-After"]) <= 24 * HOUR


def test_reset_lifts_a_ban(visitor):
    assert statuses(visitor, "/ban", 2) == [200, 429]
    visitor.post("/reset", {"X-Name": "ban", "X-Key": visitor.source})
    # On Redis another worker may remember the denial for a moment.
    wait_until(lambda: visitor.get("/ban").status == 200, "the ban to lift", timeout=20)


def test_settling_after_a_stream_refunds_the_difference(app, visitor, token):
    response = visitor.get("/stream", {"X-Tokens": "150", "X-Trace": token})
    assert (response.text, budget(response)) == ("onetwothree", (1000, 600))
    app.wait_for("settled", token)
    assert peek(visitor, "tokens", visitor.source) == 850


def test_settling_above_the_limit_after_a_stream_blocks_the_next_request(app, visitor, token):
    assert visitor.get("/stream", {"X-Tokens": "1800", "X-Trace": token}).status == 200
    app.wait_for("settled", token)
    assert visitor.get("/stream", {"X-Tokens": "1"}).status == 429
