"""Attributes that are computed on first use."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """As `functools.cached_property`, which on Python 3.11 makes all instances wait on one lock."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = instance.__dict__.setdefault(self.name, self.compute(instance))
        return value


def fields_only(instance: Any) -> dict[str, Any]:
    """A dataclass's `__getstate__`, to leave lazy attributes out of pickles and copies."""
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
