"""Held-out scores, and a summary of them that takes constant memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from sknondecomp._data.ensembles import MIN_MEMBERS, OtherMembers, owners
from sknondecomp._data.folds import period_codes
from sknondecomp._data.subgroups import Subgroups
from sknondecomp._data.target import Codes
from sknondecomp._utils.validation import typical_weights

ROWS_KEPT = 4000  # A summary keeps so many rows of each of two classes.
MIN_ROWS_KEPT = 200  # With many classes, it keeps at least so many of each.
# Scores are too good if rows that the model was trained on have this fraction of the weight.
FLATTERING_FRACTION = 0.05
# Stored scores are rounded to a grid with at least so many steps per standard deviation.
STEPS = 64
# Rows are cut into 4 to 8 periods, as many as leave each one so many rare rows.
PERIODS, RARE_ROWS_IN_PERIOD = (4, 8), 20
FORGOTTEN = 1e-100  # The square of a smaller weight would soon underflow.


def thin(
    key: np.ndarray, weight: np.ndarray, size: int, offset: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions and weights of at most `size` rows that are spread along `key` as all are.

    They lie closest at the ends, where a rare class's threshold falls.
    """
    if len(key) <= size:
        return np.arange(len(key)), weight
    order = np.argsort(key)
    running = weight[order].cumsum()
    edges = running[-1] * (1 - np.cos(np.linspace(0, np.pi, size + 1))) / 2
    masses = np.diff(edges)
    drawn = np.searchsorted(running[:-1], edges[:-1] + offset * masses)
    kept, owner = np.unique(drawn, return_inverse=True)
    return order[kept], np.bincount(owner, masses)


def rounding_step(logits: np.ndarray) -> float:
    """Return the step to round stored logits to. It is a power of 2, so errors do not add up."""
    return 2 ** np.floor(np.log2(max(logits.std(0).mean(), 1e-9) / STEPS))


@dataclass(frozen=True, eq=False)
class OutOfFoldScores:
    """Scores of rows that the model had not trained on: all that a rule learns from."""

    # Logits of shape (rows, outputs); for a label matrix, sparse probabilities.
    scores: np.ndarray | sparse.csr_array
    y: Codes
    weight: np.ndarray
    # A summary keeps the weight of one row of each class, which its own weights no longer show.
    units: np.ndarray | None = None
    groups: np.ndarray | None = None  # A row with no group has a code of its own.
    # Of a summary: how much groups and uneven weights add to the variance of each class's rates
    # and, last, of the prevalences.
    inflation: np.ndarray | None = None
    was_trained_on: bool = False  # This is so with cv=False, and the scores are then too good.
    # `scores` stand for the deployed ensemble. These are single members', which an adjuster can
    # match exactly to a sample's. None where they are the same.
    member_scores: np.ndarray | None = None
    by_one_member: bool = False  # In formats 1 and 2, `scores` are single members' too.
    rows: np.ndarray | None = None  # These are positions in the user's X. A summary has none.
    subgroups: Subgroups | None = None  # A summary has no subgroups.
    # If these rows stand for later ones, each has its period's number, in time order.
    periods: np.ndarray | None = None
    are_backtests: bool = False  # In a backtest, each period was scored by a model of earlier rows.
    later: "OutOfFoldScores | None" = None  # These other scores stand for later rows.

    def of_members(self) -> Self:
        """Return the same rows with single members' scores."""
        return self if self.member_scores is None else replace(self, scores=self.member_scores)

    def take(self, rows: np.ndarray) -> Self:
        """Return some of the rows."""
        names = "scores", "y", "weight", "groups", "member_scores", "rows", "periods"
        parts = {name: each[rows] for name in names if (each := getattr(self, name)) is not None}
        return replace(
            self, **parts, subgroups=self.subgroups and self.subgroups.take(rows), later=None
        )

    def with_later(self, later: Self, times: np.ndarray) -> Self:
        """Add scores that stand for later rows, each of which has a time."""
        # A score that rests on a few rare rows says little of its period.
        n_rare = len(later.y) - np.bincount(later.y).max()
        periods = period_codes(times, int(np.clip(n_rare // RARE_ROWS_IN_PERIOD, *PERIODS)))
        return replace(self, later=replace(later, periods=periods)) if periods.any() else self

    def for_ensemble(
        self, member_logits: Callable[[], np.ndarray], parts: list[np.ndarray]
    ) -> Self:
        """Correct the scores of members, each of which has scored its part, for their mean."""
        if len(parts) < MIN_MEMBERS:
            return self
        others = OtherMembers.of(member_logits(), owners(parts))
        return replace(
            self, scores=others.corrected(self.scores, self.y), member_scores=self.scores
        )

    def ranked_as_held_out(self) -> np.ndarray:
        """Return the ensemble's scores, ranked as the members' are: without any row's label."""
        if self.member_scores is None:
            return self.scores
        ranks = rankdata(self.member_scores, "min", axis=0).astype(int) - 1
        return np.take_along_axis(np.sort(self.scores, 0), ranks, 0)

    def totals(self) -> np.ndarray:
        """Return each class's weight."""
        return np.bincount(self.y, self.weight, max(self.scores.shape[1], 2))

    def prevalences(self) -> np.ndarray:
        """Return each class's fraction of the weight."""
        return self.totals() / self.weight.sum()

    def sizes(self, *, for_prevalences: bool = False) -> np.ndarray:
        """Return how many independent rows would tell as much of each class's rates, or share."""
        inflation = self.variance_inflation()
        sizes = (
            self.totals()
            / self.class_units()
            / (inflation[-1] if for_prevalences else inflation[:-1])
        )
        return np.maximum(sizes, 1)

    def variance_inflation(self) -> np.ndarray:
        """Return `inflation`, which rows that are no summary yet can measure."""
        n_classes = len(totals := self.totals())
        if self.groups is None:
            return np.ones(n_classes + 1) if self.inflation is None else self.inflation
        groups, units = self.groups, self.class_units()[self.y]

        def ratio(rows: Any, values: np.ndarray) -> float:
            weight, owner = self.weight[rows], np.unique(groups[rows], return_inverse=True)[1]
            if not weight.any() or not np.ptp(values[weight > 0]):
                return 1.0
            errors = weight * (values - np.average(values, weights=weight))
            sums = np.bincount(owner, errors)[np.bincount(owner, weight) > 0]
            # An estimate from few groups is itself unsure: this is the variance of Student's t.
            doubt = (
                len(sums) / max(len(sums) - 3, 0.5) if len(sums) < np.count_nonzero(weight) else 1
            )
            plain = np.sum(errors**2 * units[rows] / np.maximum(weight, FORGOTTEN))
            return max(doubt * (sums @ sums) / plain, 1.0) if len(sums) > 1 else len(values)

        by_class = (np.flatnonzero(self.y == k) for k in range(n_classes))
        own = self.scores[np.arange(len(self.y)), np.minimum(self.y, self.scores.shape[1] - 1)]
        # Rows agree more in their ranks than in one decision, and the threshold is not yet known.
        ranks, decided = rankdata(own), 1.0 * (self.scores.argmax(1) == self.y)
        if self.scores.shape[1] == 1:
            decided = 1.0 * (ranks > np.count_nonzero(self.y == 0))
        of_rates = [
            np.sqrt(ratio(rows, ranks[rows]) * ratio(rows, decided[rows])) for rows in by_class
        ]
        return np.array([*of_rates, ratio(slice(None), 1.0 * (self.y == totals.argmax()))])

    def at_prevalences(self, prevalences: np.ndarray) -> Self:
        """Reweight whole classes, which leaves their numbers of rows as they are."""
        factors = np.divide(
            prevalences, own := self.prevalences(), out=np.ones(len(own)), where=own > 0
        )
        return replace(
            self, weight=self.weight * factors[self.y], units=self.class_units() * factors
        )

    def class_units(self) -> np.ndarray:
        """Return the weight of one typical row of each class; 1 for a class without rows."""
        if self.units is not None:
            return self.units
        units, found = np.ones(max(self.scores.shape[1], 2)), typical_weights(self.weight, self.y)
        units[: len(found)] = np.nan_to_num(found, nan=1)
        return units

    @property
    def has_two_classes(self) -> bool:
        """Whether there is anything to tell apart."""
        return len(np.unique(self.y)) > 1

    def thinned(self) -> Self:
        """Keep each class's total weight and its distribution of scores, in fewer rows."""
        n_columns = self.scores.shape[1]
        size = max(2 * ROWS_KEPT // max(n_columns, 2), MIN_ROWS_KEPT)
        # A fixed offset would lose, every time, an update lighter than half a step.
        offset = np.random.default_rng(np.abs(self.scores[-1]).view(np.uint8)).random()
        positions, weights = [], []
        for k in np.unique(self.y):
            rows = np.flatnonzero((self.y == k) & (self.weight > 0))
            key = self.scores[rows, min(k, n_columns - 1)]
            kept, kept_weight = thin(key, self.weight[rows], size, offset)
            positions.append(rows[kept])
            weights.append(kept_weight)
        rows = np.concatenate(positions)
        return replace(
            self,
            scores=self.scores[rows],
            y=self.y[rows],
            weight=np.concatenate(weights),
            units=self.class_units(),
            groups=None,
            rows=None,
            subgroups=None,
            periods=None,
            later=None,
            member_scores=None if self.member_scores is None else self.member_scores[rows],
            inflation=self.variance_inflation(),
        )

    def blurred(self, *, cautiously: bool = False, like: Self | None = None) -> Self:
        """Round the scores, so that nobody can score a row and look its label up among them.

        `cautiously` moves each score of two classes towards the wrong one, as a guarantee needs.
        `like` gives other scores, whose spread sets the step.
        """
        step = rounding_step((like or self).scores)
        lean = 0.5 - self.y[:, None] if cautiously else 0

        def rounded(scores: np.ndarray) -> np.ndarray:
            return np.rint(scores / step + lean) * step

        members = None if self.member_scores is None else rounded(self.member_scores)
        return replace(self, scores=rounded(self.scores), member_scores=members)

    def after(self, old: Self | None, half_life: float | None) -> Self:
        """Add these rows to a summary; weights halve with every `half_life` rows that follow."""
        parts = [self] if old is None else [old, self]
        scores, y, weight, row_units = map(
            np.concatenate,
            zip(*((p.scores, p.y, p.weight, p.class_units()[p.y]) for p in parts), strict=True),
        )
        age = np.minimum(np.arange(len(y))[::-1], len(self.y))
        fading = 0.5 ** (age / (half_life or np.inf))
        weight = weight * np.where(fading * weight > FORGOTTEN, fading, 0)
        totals, squares = (
            np.bincount(y, values, len(self.class_units()))
            for values in (weight, weight * row_units * fading)
        )
        units = np.divide(squares, totals, out=np.ones(len(totals)), where=totals > 0)
        old_share = weight[: -len(self.y)].sum() / weight.sum()
        inflation = np.average(
            [p.variance_inflation() for p in (parts[0], self)], 0, [old_share, 1 - old_share]
        )
        is_flattered = parts[0].was_trained_on and bool(old_share > FLATTERING_FRACTION)
        members = None
        if parts[0].member_scores is not None:
            members = np.concatenate([part.of_members().scores for part in parts])
        known = inflation, is_flattered, members, parts[0].by_one_member
        return type(self)(scores, y, weight, units, None, *known).thinned()
