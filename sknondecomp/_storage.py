"""What keeps a stored model readable in later releases."""

from collections.abc import Callable
from typing import Any, TypeVar

FORMAT = 1

Class = TypeVar("Class", bound=type)


def stored_as(module: str) -> Callable[[Class], Class]:
    """Make pickles name a class by its public module, so that its file can move."""

    def rename(cls: Class) -> Class:
        cls.__module__ = module
        return cls

    return rename


class VersionedState:
    """Mixin that puts a format number in the pickled state and checks it on load."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        stored = state.pop("_format")
        if stored > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {stored}, and this "
                f"release of sknondecomp reads formats up to {FORMAT}. Upgrade "
                "sknondecomp to open it."
            )
        vars(self).update(state)
