"""What keeps a stored model readable in later releases."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

FORMAT = 1

Named = TypeVar("Named", bound=Callable[..., Any])


def stored_as(module: str) -> Callable[[Named], Named]:
    """Make pickles name a class or function by its public module, so that its file can move."""

    def rename(named: Named) -> Named:
        named.__module__ = module
        return named

    return rename


class VersionedState:
    """Mixin that puts a format number in the pickled state and checks it on load."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The number also goes first, as a newer state may name classes that are not here.
        return self._blank, (FORMAT,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self._check_format(state.pop("_format"))
        vars(self).update(state)

    @classmethod
    def _blank(cls, stored: int) -> Self:
        """Start to load. Pickles call this by name, so the name must stay."""
        cls._check_format(stored)
        return cls.__new__(cls)

    @classmethod
    def _check_format(cls, stored: int) -> None:
        if stored > FORMAT:
            raise ValueError(
                f"This {cls.__name__} was stored in format {stored}, and this release of "
                f"sknondecomp reads formats up to {FORMAT}. Upgrade sknondecomp to open it."
            )
