"""Attributes that are worked out when they are first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


class lazy(Generic[T]):
    """As `functools.cached_property`, whose lock in Python 3.11 can hang a forked child.

    Several threads may work the value out, and then all get the same one.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute

    def __get__(self, instance: object, owner: object = None) -> T:
        if instance is None:
            return cast(T, self)
        return cast(T, vars(instance).setdefault(self.compute.__name__, self.compute(instance)))
