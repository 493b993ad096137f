"""What `allow` returns when it denies."""


class Denial(tuple[bool, float]):
    """`(False, retry_after)`. Unlike a plain pair it is false, so `if allow(key):` is right."""

    __slots__ = ()

    # A class is not bound like a method, so this is `bool()`: False, with no Python frame.
    __bool__ = bool

    def __hash__(self) -> int:
        # The native module allocates instances without initializing Python 3.14's hash cache.
        return hash((self[0], self[1]))
