"""A Celery app on the Redis in BROKER_URL, whose task uses a named limiter."""

import os
import time

from celery import Celery

from tidegate import Limiter

app = Celery("tasks", broker=os.environ["BROKER_URL"], backend=os.environ["BROKER_URL"])
provider = Limiter("10/minute", name="provider")
# A decision while the app is being imported must not fix the choice of store.
provider.peek("warm-up")


@app.task(name="call_provider")
def call_provider():
    # Holding this process makes the worker hand the next task to another.
    time.sleep(0.05)
    return provider.hit("key").allowed, os.getpid()
