"""What keeps a stored model readable in later releases.

Five switches outside this package serve stored models alone, since no upgrade of the data could
give their old behaviour: `is_plain` and `ignores_padding_side` in `text`, `by_one_member` in
`OutOfFoldScores`, and in `Number`, `knows_dashes` and a `unit` of None.
"""

import copyreg
import inspect
from collections.abc import Callable
from typing import Any, Self, TypeVar

from sknondecomp._storage import format_1, format_2, format_3, format_4, schema

FORMAT = 5

# Each takes a class and its state in one format, and returns the state in the next.
UPGRADES = {1: format_1.upgrade, 2: format_2.upgrade, 3: format_3.upgrade, 4: format_4.upgrade}

Named = TypeVar("Named", bound=Callable[..., Any])


def stored_as(module: str) -> Callable[[Named], Named]:
    """Make pickles name a class or function by its public module, so that its file can move."""

    def register(named: Any) -> Any:
        if not inspect.isclass(named):
            named.__module__ = module
            return named

        # A class keeps its own module, where `inspect` finds its source; this stands in for it.
        def blank(stored: int) -> Any:
            return _blank(named, stored)

        blank.__module__, blank.__qualname__ = module, f"{named.__name__}._blank"
        named._blank = staticmethod(blank)  # type: ignore[attr-defined]
        copyreg.pickle(named, lambda instance: (blank, (FORMAT,), instance.__getstate__()))
        schema.PUBLIC_CLASSES[named] = f"{module}:{named.__name__}"
        return named

    return register


def _blank(kind: Any, stored: int) -> Any:
    """Start to load. The format comes first, as a newer state may name unknown classes."""
    _check_format(kind, stored)
    return kind.__new__(kind)


def _check_format(kind: type, stored: int) -> None:
    if stored > FORMAT:
        raise ValueError(
            f"This {kind.__name__} was stored in format {stored}, and this release of "
            f"sknondecomp reads formats up to {FORMAT}. Upgrade sknondecomp to open it."
        )


class VersionedState:
    """Mixin that stores an object as the schema declares, and upgrades older states."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._blank = classmethod(_blank)  # type: ignore[attr-defined]  # pickles call it by name

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {"_format": FORMAT, **schema.state_of(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        _check_format(type(self), stored := state.pop("_format"))
        for number in range(stored, FORMAT):
            state = UPGRADES[number](type(self), state)
        schema.restore(self, state)
