"""Public fitted attributes that show parts of a private, frozen value."""

from dataclasses import replace
from operator import attrgetter
from typing import Any


class FittedAttribute:
    """Reads and replaces what a dotted path names, within an estimator's dataclasses."""

    def __init__(self, path: str, *, may_be_none: bool = False) -> None:
        self.path, self.may_be_none = path, may_be_none

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        try:
            if (value := attrgetter(self.path)(estimator)) is not None or self.may_be_none:
                return value
        except AttributeError:
            pass
        raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {self.name!r}")

    def __set__(self, estimator: Any, value: Any) -> None:
        first, *rest = self.path.split(".")
        try:
            setattr(estimator, first, _replaced(getattr(estimator, first), rest, value))
        except AttributeError:
            raise AttributeError(
                f"{self.name} can be set only on a fitted estimator that has this attribute."
            ) from None

    def __delete__(self, estimator: Any) -> None:
        self.__set__(estimator, None)


def _replaced(whole: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    part = _replaced(getattr(whole, name := path[0]), path[1:], value)
    setter = getattr(whole, f"with_{name}", None)  # A property is set through such a method.
    return setter(part) if setter else replace(whole, **{name: part})
