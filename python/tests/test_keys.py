"""Which values are keys, for limiters and key functions alike."""

import enum
import ipaddress
import uuid

import pytest
from bson import ObjectId
from werkzeug import Client, Response
from werkzeug.local import LocalProxy

from tidegate import Limit, Limiter, wsgi


class User:
    def get_id(self):
        return 1


class AnonymousUser:
    def __str__(self):
        return "AnonymousUser"


class Session:
    def __repr__(self):
        return f"<{__name__}.Session>"


class Plan(enum.Enum):
    FREE = 1


def create_gate(key):
    limits = [Limit("1/hour", name="all", key=lambda environ: key)]
    return wsgi.RateLimitMiddleware(Response(), limits=limits)


@pytest.mark.parametrize(
    ("key", "same_key"),
    [
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (ObjectId("65a000000000000000000001"), "65a000000000000000000001"),
        (ipaddress.ip_address("203.0.113.7"), "203.0.113.7"),
        (Plan.FREE, "Plan.FREE"),
        (b"user", "user"),
        (bytearray(b"\xff"), b"\xff"),
        (("user", 42, None), '["user","42",null]'),
        ([uuid.UUID(int=1), (b"a", 1)], (str(uuid.UUID(int=1)), ["a", "1"])),
    ],
)
def test_an_id_or_a_tuple_is_a_key(key, same_key):
    limiter, gate = Limiter("1/hour"), create_gate(key)
    assert (limiter.hit(key).allowed, limiter.allow(same_key)[0]) == (True, False)
    assert Client(gate).get().status_code == 200
    assert [gate.peek("all", each).remaining for each in (key, same_key, "other")] == [0, 0, 1]


def test_distinct_tuples_are_distinct_keys():
    keys = [("a", "b"), ('a","b',), ("ab",), "ab", ("a", ("b",)), ("a", None), ("a", "null")]
    limiter = Limiter("1/hour")
    assert all(limiter.allow(key) for key in keys)


@pytest.mark.parametrize(
    "key",
    [
        *(object(), User(), AnonymousUser(), Session(), LocalProxy(AnonymousUser)),
        *(User, User().get_id, iter("a"), {"id": 1}, {1}, 1.5, True, ("user", User())),
    ],
    ids=lambda key: type(key).__name__,
)
def test_a_value_whose_text_identifies_nothing_is_an_error(key):
    with pytest.raises(TypeError, match="a key must be a str, an int, bytes"):
        Limiter("1/hour").hit(key)
    with pytest.raises(TypeError, match="a key must be a str, an int, bytes"):
        Client(create_gate(key)).get()


def test_an_empty_or_recursive_list_is_an_error():
    recursive = []
    recursive.append(recursive)
    for key in ((), recursive):
        with pytest.raises(ValueError, match="must have items, nested at most 8 deep"):
            Limiter("1/hour").hit(key)
