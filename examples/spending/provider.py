"""A local stand-in for a paid AI API."""

import random
from collections import Counter
from typing import NamedTuple

DOLLARS_A_TOKEN = 2 / 1_000_000


class Completion(NamedTuple):
    text: str
    tokens: int


class Provider:
    """Answers with about 1,000 tokens, and keeps each user's share of the bill."""

    def __init__(self) -> None:
        self.tokens: Counter[str] = Counter()
        self._lengths = random.Random(1)

    def complete(self, user: str, prompt: str, max_tokens: int) -> Completion:
        tokens = min(self._lengths.randint(200, 1800), max_tokens)
        self.tokens[user] += tokens
        return Completion(f"An answer to {prompt!r}", tokens)
