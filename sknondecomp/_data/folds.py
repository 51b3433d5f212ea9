"""Which rows each member trains on, and which it holds out."""

from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, StratifiedGroupKFold

from sknondecomp._distributed import Communicator

# From this many rows on, one held-out part is plenty and an ensemble gains little.
MANY_ROWS = 200_000
HELD_OUT_FRACTION, MAX_HELD_OUT = 0.2, 100_000
MAX_STRATIFIED_GROUPS = 5000  # StratifiedGroupKFold is slow with more groups than this.


class Folds(NamedTuple):
    """The positions that each member trains on, and those it holds out (none for cv=False)."""

    train: list[np.ndarray]
    test: list[np.ndarray]

    @property
    def scored(self) -> list[np.ndarray]:
        """The rows whose scores each member reports."""
        return self.test or self.train

    def packed(self, n_rows: int) -> np.ndarray:
        """Return the folds as bits: (training or held out, member, row)."""
        flags = np.zeros((2 if self.test else 1, len(self.train), n_rows), bool)
        for side, parts in zip(flags, self, strict=False):
            for member, rows in zip(side, parts, strict=True):
                member[rows] = True
        return np.packbits(flags, axis=-1)

    @classmethod
    def unpacked(cls, packed: np.ndarray) -> Self:
        """Invert `packed`."""
        sides = [[np.flatnonzero(np.unpackbits(bits)) for bits in side] for side in packed]
        return cls(sides[0], sides[1] if len(sides) > 1 else [])


def check_cv(cv: Any) -> None:
    """Refuse what is not a way to hold rows out."""
    if cv is False or (isinstance(cv, str) and cv == "auto"):
        return
    if isinstance(cv, Real):
        is_valid = float(cv) >= 2 if isinstance(cv, Integral) else 0 < float(cv) < 1
    else:
        is_valid = not isinstance(cv, str) and (hasattr(cv, "split") or hasattr(cv, "__iter__"))
    if not is_valid:
        raise ValueError(
            'cv must be "auto", 2 or more folds, a fraction to hold out, a splitter, a '
            f"list of splits or False; got {cv!r}."
        )


def check_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return one group per row, if there are any."""
    if groups is not None and (groups := np.asarray(groups)).shape != (n_rows,):
        raise ValueError(
            f"groups must hold one value for each of the {n_rows} rows; got shape {groups.shape}."
        )
    return groups


def make_folds(
    cv: Any,
    X: Any,
    y: Any,
    weight: np.ndarray,
    groups: Any,
    rng: np.random.Generator,
    auto: int | float,
) -> Folds:
    """Split the rows that have any weight; `y` holds class codes or a label matrix."""
    check_cv(cv)
    rows = np.flatnonzero(weight)
    groups = check_groups(groups, len(weight))
    if cv is False:
        return Folds([rows], [])
    strata = y if y.ndim == 1 else np.zeros(len(weight), int)
    if isinstance(cv, str | Real):
        own = _automatic(cv, auto, strata[rows], None if groups is None else groups[rows], rng)
        splits = [(rows[train], rows[test]) for train, test in own]
    else:
        given = cv.split(X, strata, groups) if hasattr(cv, "split") else cv
        positions = np.arange(len(weight))
        splits = [
            (np.intersect1d(positions[a], rows), np.intersect1d(positions[b], rows))
            for a, b in given
        ]
        if any(np.intersect1d(train, test).size for train, test in splits):
            raise ValueError(
                "cv holds out rows that it also trains on. To train on all rows, use cv=False."
            )
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise ValueError("cv leaves a fold without rows. Use fewer folds, or cv=False.")
    if y.ndim == 1:  # A member that has seen one class could only spoil the scores.
        splits = [split for split in splits if np.ptp(y[split[0]])] or splits
    train, test = map(list, zip(*splits, strict=True))
    if y.ndim == 1 and min(len(np.unique(y[np.concatenate(p)])) for p in (train, test)) < 2:
        raise ValueError(
            "cv leaves only one class among the training or the held-out rows. Choose "
            "another cv, or cv=False to hold nothing out."
        )
    return Folds(train, test)


def period_codes(times: np.ndarray, n_periods: int) -> np.ndarray:
    """Cut times into periods of about equal rows, which split no time. A missing one is first."""
    ranks = rankdata(np.nan_to_num(times, nan=-np.inf)) - 1
    return np.unique(ranks * n_periods // len(times), return_inverse=True)[1]


def block_splits(
    groups: np.ndarray, is_used: np.ndarray, cv: float
) -> list[tuple[np.ndarray, ...]]:
    """Hold out runs of neighbouring groups, of about equal rows; or the last groups.

    If the groups are periods, a held-out one then has few neighbours to be guessed from.
    """
    sizes = np.bincount(groups, is_used)
    if cv < 1:
        masks = [groups >= (1 - cv) * len(sizes)]
    else:
        block = ((sizes.cumsum() - sizes / 2) / sizes.sum() * cv).clip(max=cv - 1).astype(int)
        masks = [block[groups] == k for k in np.unique(block[sizes > 0])]
    return [(np.flatnonzero(~held_out), np.flatnonzero(held_out)) for held_out in masks]


def _automatic(
    cv: Any, auto: int | float, y: np.ndarray, groups: Any, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    counts = np.bincount(y)
    if groups is not None:
        groups = np.unique(groups.astype(str), return_inverse=True)[1]
        groups = groups if groups.max() + 1 < len(y) else None  # A group of one row says nothing.
    if groups is not None:
        counts = np.bincount(np.unique(np.stack([y, groups]), axis=1)[0])
    # The second largest class decides; smaller ones may be absent from some folds.
    most = int(np.sort(counts)[-2:][0])
    if isinstance(cv, str):
        cv = min(auto, max(most, 2))
    if most < max(cv, 2):
        unit = "sample" if groups is None else "group"
        raise ValueError(
            f"A class has only {most} {unit}(s), too few to hold out with cv={cv}. Set "
            f"{'a lower cv, or ' if most > 1 else ''}cv=False to train on all rows."
        )
    if groups is not None:
        seed = int(rng.integers(2**31))
        if cv < 1:
            # This splitter cannot stratify, so take the draw that leaves out the fewest classes.
            draws = GroupShuffleSplit(10, test_size=cv, random_state=seed).split(y, y, groups)
            return [max(draws, key=lambda sides: sum(len(np.unique(y[rows])) for rows in sides))]
        stratify = (
            len(counts) > 1
            and counts[counts > 0].min() >= cv
            and groups.max() < MAX_STRATIFIED_GROUPS
        )
        kind = StratifiedGroupKFold if stratify else GroupKFold
        splitter = kind(cv, shuffle=True, random_state=seed)
        return list(splitter.split(y, y, groups))
    # Dealing rows out class by class stratifies, however small a class is.
    order = np.lexsort((rng.random(len(y)), y))
    position = np.empty(len(y), int)
    position[order] = np.arange(len(y))
    if cv < 1:
        first = np.r_[0, np.flatnonzero(np.diff(y[order])) + 1]
        rank = position - first[np.searchsorted(first, position, side="right") - 1]
        masks = [rank < np.clip(np.rint(cv * counts), 1, counts - 1)[y]]
    else:
        masks = [(position % cv == fold) & (counts[y] > 1) for fold in range(cv)]
    return [(np.flatnonzero(~held_out), np.flatnonzero(held_out)) for held_out in masks]


def shard_folds(
    comm: Communicator,
    cv: Any,
    auto: int | float,
    y: Any,
    weight: np.ndarray,
    groups: Any,
    seed: int,
) -> Folds:
    """Split this shard, which may lack a class, into as many folds as every other."""
    rows = np.flatnonzero(weight)
    if cv is False:
        return Folds([rows], [])
    cv = auto if cv == "auto" else cv
    cycle = float(cv if isinstance(cv, Integral) else 1 / cv)
    if groups is None:  # Dealing rows out class by class stratifies.
        rng = np.random.default_rng([seed, comm.rank])
        order = np.lexsort((rng.random(len(rows)), y[rows] if y.ndim == 1 else 0 * rows))
        turn = (order.argsort() + rng.random() * cycle) % cycle
    else:  # A group stays whole even if it lies in several shards.
        turn = (groups[rows] * 0.6180339887 + seed / 2**31) % 1 * cycle
    masks = [turn.astype(int) == fold for fold in range(cv if isinstance(cv, Integral) else 1)]
    if not all(mask.any() and not mask.all() for mask in masks):
        raise ValueError(
            f"A shard of {len(rows)} rows has too few rows or groups to hold out with cv={cv}. "
            "Give each process more of them, or lower cv."
        )
    return Folds([rows[~mask] for mask in masks], [rows[mask] for mask in masks])
