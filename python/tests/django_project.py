"""Django's settings, which a process configures once. Each test module brings its own URLconf."""

import asyncio
import contextlib

import django
from django.conf import settings
from django.test import AsyncClient, Client, override_settings

RATE_LIMIT_MIDDLEWARE = "tidegate.django.RateLimitMiddleware"

settings.configure(
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="for tests",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
)
django.setup()


@contextlib.contextmanager
def serve_project(mode, urlconf, middleware):
    """Yields a function that sends a GET under WSGI or ASGI, by `mode`, to a new gate."""
    with override_settings(TIDEGATE={}, ROOT_URLCONF=urlconf, MIDDLEWARE=middleware):
        if mode == "sync":
            yield lambda url, **options: Client().get(url, **options)
        else:
            yield lambda url, **options: asyncio.run(AsyncClient().get(url, **options))
