"""Backtests: the same trainer, run on earlier rows and scored on the next ones.

They only judge. The deployed predictor is trained as they are, on rows that end with the newest.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._decision.calibration import fit_calibration
from sknondecomp._training import Trainer
from sknondecomp._utils.warnings import muted

MIN_ROWS = 2  # A trainer can hold out a row of the second class only if it has so many.


def newest_window(data: FitData) -> FitData:
    """Keep the newest rows, if the splitter has a window or the last backtest left old ones out."""
    times, rows = data.splits.times, np.flatnonzero(data.weight)
    assert times is not None
    times = np.nan_to_num(times, nan=np.nanmax(times))
    train = max(data.splits.backtests, key=lambda split: np.median(times[split[1]]))[0]
    size = data.splits.window or (
        len(train) if times[train].min() > times[rows].min() else len(rows)
    )
    if size >= len(rows):
        return data
    return data.subset(np.sort(rows[np.argsort(times[rows], stable=True)[-size:]]))


def backtest(trainer: Trainer, data: FitData, *, by_subgroup: bool) -> OutOfFoldScores:
    """Return the calibrated scores of each split's test rows, with the split as their period."""
    order = data.splits.times
    assert order is not None
    splits = [split for split in data.splits.backtests if _can_train(data, split[0], by_subgroup)]
    if not splits:
        raise ValueError(
            f"No split of cv has {MIN_ROWS} earlier rows of two classes to train on"
            f"{', and rows of each class in each subgroup' if by_subgroup else ''}. Use fewer "
            "splits, and check that the rows are sorted by time and not by class."
        )
    ties = np.random.default_rng(data.seed).random(len(order))  # A period may be cut within a time.
    splits = [(train, test[np.lexsort((ties[test], order[test]))]) for train, test in splits]
    splits.sort(key=lambda split: np.median(np.nan_to_num(order[split[1]], nan=np.nanmax(order))))
    scores, members = [], []
    for train, test in splits:
        with muted(Warning):  # The deployed fit names whatever is odd in the rows.
            predictor, held_out = trainer.fit(data.subset(train))
            later = predictor.scored(data.split_by(False).subset(test))
        if data.target.is_matrix:  # The probabilities of a matrix of labels are not calibrated.
            scores.append(later.scores)
            continue
        calibration = fit_calibration(held_out)
        scores.append(calibration.scaled(later.scores))
        members.append(calibration.scaled(later.of_members().scores))
    rows = np.concatenate([test for _, test in splits])
    if data.target.is_matrix:
        return data.scored(sparse.vstack(scores, format="csr"), rows)
    found = data.scored(np.concatenate(scores), rows, np.concatenate(members))
    return replace(found, periods=np.arange(len(splits)).repeat([*map(len, scores)]))


def with_backtests(held_out: OutOfFoldScores, later: OutOfFoldScores) -> OutOfFoldScores:
    """Put the backtests' scores on the scale of the deployed predictor, beside its own."""
    # For a matrix of labels, the backtests alone set the thresholds.
    if later.member_scores is None:
        return later
    if not later.has_two_classes:
        raise ValueError(
            "The test rows of cv have only one class, so no backtest can judge the model. Check "
            "that the rows are sorted by time and not by class, or test on more of them."
        )
    own = fit_calibration(held_out)
    scores, members = (
        (each - own.intercept) / own.slope for each in (later.scores, later.member_scores)
    )
    return replace(
        held_out, later=replace(later, scores=scores, member_scores=members, are_backtests=True)
    )


def _can_train(data: FitData, rows: np.ndarray, by_subgroup: bool) -> bool:
    if data.target.is_matrix:
        return True
    if by_subgroup and (subgroups := data.subgroups):
        counted = data.y[rows], data.weight[rows], len(data.target.classes)
        if not subgroups.take(rows).totals(*counted).all():
            return False
    pairs = np.unique([data.y[rows], data.group_codes()[rows]], axis=1)
    return bool(np.sort(np.bincount(pairs[0], minlength=2))[-2] >= MIN_ROWS)
