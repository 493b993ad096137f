"""A runaway script and a polite user call the endpoint, on a fake clock."""

from collections import Counter, defaultdict
from datetime import datetime, timezone

from werkzeug.test import create_environ, run_wsgi_app

from examples.spending.app import create_app
from examples.spending.provider import Provider

START = datetime(2027, 1, 15, tzinfo=timezone.utc).timestamp()
RUNAWAY_CALLS_A_SECOND = 50
POLITE_PAUSE_SECONDS = 20


class Story:
    def __init__(self) -> None:
        self.now = START
        self.provider = Provider()
        self.app = create_app(self.provider, clock=lambda: self.now)
        self.statuses: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._minutes = 0
        self._requests = {
            user: create_environ(
                "/chat",
                method="POST",
                headers={"X-API-Key": f"key-of-{user}"},
                environ_base={"REMOTE_ADDR": address},
            )
            for user, address in [("runaway", "203.0.113.7"), ("polite", "198.51.100.9")]
        }

    def pass_minute(self) -> None:
        for call in range(60 * RUNAWAY_CALLS_A_SECOND):
            self.now = START + 60 * self._minutes + call / RUNAWAY_CALLS_A_SECOND
            self._call("runaway")
            if call % (POLITE_PAUSE_SECONDS * RUNAWAY_CALLS_A_SECOND) == 0:
                self._call("polite")
        self._minutes += 1

    def _call(self, user: str) -> None:
        _body, status, _headers = run_wsgi_app(self.app, self._requests[user], buffered=True)
        self.statuses[user][int(status[:3])] += 1
