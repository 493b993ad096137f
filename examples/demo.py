"""`make demo`: starts each example app, sends it real requests, and prints the answers."""

import sys
from collections import Counter

from tests.support import Client, Response, Server, free_port

SHOWN_HEADERS = ("RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset", "Retry-After")
APPS = {
    "Flask": [sys.executable, "-m", "flask", "--app", "examples/flask_app", "run"],
    "Express": ["node", "examples/express_app.mjs"],
}


def describe(response: Response) -> str:
    headers = [f"{name}: {value}" for name in SHOWN_HEADERS if (value := response.headers[name])]
    return "  ".join([str(response.status), *headers])


def show_login(client: Client) -> None:
    print("  POST /login ten times, limited to 5/minute by address")
    responses = [client.post("/login") for _ in range(10)]
    for response in responses:
        print(f"    {describe(response)}")
    print(f"    The last body: {responses[-1].text.strip()}")


def show_api(client: Client) -> None:
    print("  GET /api/tides, limited to 5/s burst 20 by API key")
    for key, times in [("greedy", 50), ("polite", 3)]:
        answers = Counter(client.get("/api/tides", {"X-API-Key": key}).status for _ in range(times))
        print(f"    {key} key, {times} requests: {answers[200]} admitted, {answers[429]} denied")


def main() -> None:
    for name, command in APPS.items():
        port = free_port()
        with Server(command, port, env={"PORT": str(port), "FLASK_RUN_PORT": str(port)}):
            print(f"\n{name}, on http://127.0.0.1:{port}")
            show_login(Client(port))
            show_api(Client(port))


if __name__ == "__main__":
    main()
