"""The 429 response as an OpenAPI schema describes it."""

from typing import Any


def create_429_response() -> dict[str, Any]:
    description = (
        "Whole seconds until the request can pass. Absent, or null, if no wait would help."
    )
    body = {
        "title": "RateLimited",
        "type": "object",
        "required": ["error", "message", "retry_after"],
        "properties": {
            "error": {"type": "string", "const": "rate_limited"},
            "message": {"type": "string"},
            "retry_after": {
                "anyOf": [{"type": "integer"}, {"type": "null"}],
                "description": description,
            },
        },
    }
    return {
        "description": "Too Many Requests",
        "headers": {"Retry-After": {"description": description, "schema": {"type": "integer"}}},
        "content": {"application/json": {"schema": body}},
    }
