import json
import math
from datetime import timedelta

import pytest

from tests.support import ROOT
from tidegate import FixedWindow, LeakyBucket, Limiter, SlidingCounter, SlidingLog, TokenBucket

RULES = json.loads((ROOT / "tests/cases/rules.json").read_text())


@pytest.mark.parametrize(("meaning", "spellings"), RULES["same"].items())
def test_rule_text_as_people_type_it_means_the_same(meaning, spellings):
    assert {Limiter(text).rule for text in spellings} == {Limiter(meaning).rule}


@pytest.mark.parametrize("text", RULES["refused"])
def test_unclear_rule_text_is_rejected(text):
    with pytest.raises(ValueError, match=r"rule|queue"):
        Limiter(text)


@pytest.mark.parametrize(
    ("make", "arguments", "error", "message"),
    [
        (Limiter, [5], TypeError, "rule must be a str, not int"),
        (Limiter, [";".join(f"1/{n}s" for n in range(1, 18))], ValueError, "16"),
        (Limiter, ["5/s" + " " * 5000], ValueError, "4 KiB"),
        (Limiter, ["5/day calendar Mars/Olympus"], ValueError, "Mars/Olympus"),
        (FixedWindow, [True, 60], TypeError, "limit must be a whole number, not bool"),
        (FixedWindow, ["5", 60], TypeError, "not str"),
        (FixedWindow, [-1, 60], ValueError, "limit -1"),
        (SlidingLog, [1.5, 60], ValueError, "limit 1.5"),
        (SlidingLog, [10**12 + 1, 60], ValueError, "10\\^12"),
        (SlidingLog, [10**400, 60], ValueError, "10\\^12"),
        (SlidingCounter, [5, 0.0005], ValueError, "1 ms"),
        (SlidingCounter, [5, timedelta(days=4000)], ValueError, "10 years"),
        (SlidingCounter, [5, math.nan], ValueError, "window NaN"),
        (SlidingCounter, [5, None], TypeError, "window must be seconds"),
        (TokenBucket, [5, 0], ValueError, "rate|refill"),
        (TokenBucket, [5, math.inf], ValueError, "rate"),
        (LeakyBucket, [5, "fast"], ValueError, "fast"),
    ],
)
def test_a_bad_limit_is_rejected(make, arguments, error, message):
    with pytest.raises(error, match=message):
        make(*arguments)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"maxkeys": 5}, TypeError, "unknown option 'maxkeys'.*max_keys"),
        ({"max_keys": 0}, ValueError, "max_keys"),
        ({"max_memory": 256}, ValueError, "max_memory 256.*256MiB"),
        ({"max_memory": "lots"}, ValueError, 'max_memory "lots"'),
        ({"name": 5}, TypeError, "name must be a str"),
        ({"store": "shm://app"}, ValueError, "needs a name"),
        ({"store": "mongo://host", "name": "n"}, ValueError, "mongo"),
        ({"on_store_error": "panic"}, ValueError, "panic"),
        ({"timeout": -1}, ValueError, "timeout -1"),
        ({"ban": "soon"}, ValueError, "soon"),
        ({"ban": True}, TypeError, "ban must be seconds"),
        ({"clock": "wall"}, ValueError, "wall"),
        ({"clock": 5}, TypeError, "clock must be a function"),
    ],
)
def test_a_bad_option_is_rejected(options, error, message):
    with pytest.raises(error, match=message):
        TokenBucket(5, 1, **options)


@pytest.mark.parametrize("method", ["allow", "hit", "peek", "allow_async", "hit_async"])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ({"key": None}, TypeError, "a key must be a str, .*, not NoneType"),
        ({"key": object()}, TypeError, "not object"),
        ({"key": True}, TypeError, "not bool"),
        ({"key": 1.0}, TypeError, "not float"),
        ({"cost": -1}, ValueError, "cost -1"),
        ({"cost": 0.5}, ValueError, "cost 0.5"),
        ({"cost": math.nan}, ValueError, "cost NaN"),
        ({"cost": 2**64}, ValueError, "10\\^12"),
        ({"cost": True}, TypeError, "not bool"),
        ({"cost": None}, TypeError, "not NoneType"),
        ({"now": -1}, ValueError, "now -1"),
        ({"now": math.nan}, ValueError, "now NaN"),
        ({"now": 1.8e12}, ValueError, "wrong unit"),
        ({"now": "5"}, TypeError, "now must be a number of seconds"),
    ],
)
def test_a_bad_call_is_rejected_and_changes_nothing(method, call, error, message):
    limiter = Limiter("5/minute")
    with pytest.raises(error, match=message):
        getattr(limiter, method)(**{"key": "k", **call})
    assert limiter.stats()[:4] == (0, 0, 0, 0)


@pytest.mark.parametrize("method", ["allow", "hit"])
@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ([], {}, "missing 1 required positional argument: 'key'"),
        ([], {"cost": 1}, "missing 1 required positional argument: 'key'"),
        (["k", 0, 2], {}, "takes from 1 to 2 positional arguments but 3 were given"),
        (["k"], {"key": "k"}, "multiple values for argument 'key'"),
        (["k"], {"weight": 2}, "unexpected keyword argument 'weight'"),
    ],
)
def test_arguments_in_the_wrong_shape_are_rejected(method, positional, named, message):
    limiter = TokenBucket(5, 1)
    with pytest.raises(TypeError, match=message):
        getattr(limiter, method)(*positional, **named)
    assert limiter.stats().keys == 0


def test_allow_rejects_a_foreign_self_and_a_rule():
    with pytest.raises(TypeError, match="descriptor"):
        Limiter.allow(object(), "k")
    with pytest.raises(TypeError, match="unexpected keyword argument 'rule'"):
        Limiter("5/s").allow("k", rule="9/s")
