"""STRUCT-ANN's loss: a structured hinge over whole labellings of a batch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from sknondecomp import measures
from sknondecomp.measures import FBeta, Measure

# For these, the best number of false positives never falls as true positives grow.
MONOTONE = (
    measures.MinRecall,
    measures.QMean,
    measures.HMean,
    measures.GMean,
    measures.NegativeKLD,
    measures.NSS,
    measures.BAKLD,
    measures.Jaccard,
)

# The objective at arrays of counts of true and of false positives.
Table = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _monotone_search(table: Table, n_positive: int, n_negative: int) -> np.ndarray:
    """Return each row's best column: solve middle rows, which bound those between them."""
    best = np.zeros(n_positive + 1, int)
    top, bottom, left, right = (np.array([v]) for v in (0, n_positive, 0, n_negative))
    while len(top):  # All open ranges are searched at once, and together they hold O(n) cells.
        middle, widths = (top + bottom) // 2, right - left + 1
        starts, owner = widths.cumsum() - widths, np.repeat(np.arange(len(top)), widths)
        columns = np.arange(len(owner)) - starts[owner] + left[owner]
        values = table(middle[owner], columns)
        peaks = np.flatnonzero(values == np.maximum.reduceat(values, starts)[owner])
        best[middle] = chosen = columns[peaks[np.searchsorted(peaks, starts)]]
        ranges = np.c_[[top, middle - 1, left, chosen], [middle + 1, bottom, chosen, right]]
        top, bottom, left, right = ranges[:, ranges[0] <= ranges[1]]
    return best


def most_violated(
    measure: Measure, scores: np.ndarray, positive: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the labelling that maximises loss + score, and the measure's loss for it.

    It labels the top i positives and the top j negatives as positive. That is exact for
    equal weights; with others it is the best labelling of that form.
    """
    share = weight / weight.sum()
    orders = [np.flatnonzero(rows)[np.argsort(-scores[rows])] for rows in (positive, ~positive)]
    true, false = (np.r_[0, share[order].cumsum()] for order in orders)
    gain, other_gain = (np.r_[0, (2 * share * scores)[order].cumsum()] for order in orders)

    def value(i: np.ndarray, j: np.ndarray) -> np.ndarray:
        cells = np.stack([false[-1] - false[j], false[j], true[-1] - true[i], true[i]], -1)
        return measure.value(cells.reshape(*cells.shape[:-1], 2, 2), len(scores))

    def table(i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return gain[i] + other_gain[j] - value(i, j)

    rows, columns = np.arange(len(true)), np.arange(len(false))
    is_plain_f = isinstance(measure, FBeta) and measure.average == "auto" and measure.beta >= 1
    if is_plain_f or (
        isinstance(measure, MONOTONE) and getattr(measure, "average", "auto") == "auto"
    ):
        best = _monotone_search(table, rows[-1], columns[-1])
    else:
        blocks = np.array_split(rows, min(1 + len(rows) * len(columns) // 2**18, len(rows)))
        best = np.concatenate(
            [table(*np.meshgrid(b, columns, indexing="ij")).argmax(1) for b in blocks]
        )
    i = int(table(rows, best).argmax())
    labelling = np.zeros(len(scores), bool)
    labelling[orders[0][:i]] = labelling[orders[1][: best[i]]] = True
    perfect, found = value(np.array([rows[-1], i]), np.array([0, best[i]]))
    return labelling, float(perfect - found)


class StructuredLoss(nn.Module):
    """max over labellings y' of Delta(y') + mean((y' - y) s), which bounds the measure's loss."""

    def __init__(self, measure: Measure, n_members: int) -> None:
        super().__init__()
        self.measure, self.n_members = measure, n_members

    def forward(self, logits: Tensor, y: Tensor, sample_weight: Tensor) -> Tensor:
        """Return the members' mean loss; one whose rows lack a class adds nothing."""
        arrays = (
            t.detach().cpu().numpy().reshape(self.n_members, -1) for t in (logits, y, sample_weight)
        )
        slopes, constant = [], 0.0
        for scores, labels, weight in zip(*arrays, strict=True):
            labelling, loss = labels, 0.0
            if labels.min() < labels.max() and np.isfinite(scores).all():
                labelling, loss = most_violated(
                    self.measure, scores.astype(float), labels == 1, weight.astype(float)
                )
            slopes.append(2 * (labelling - labels) * weight / weight.sum())
            constant += loss
        slope = torch.as_tensor(np.concatenate(slopes)).to(logits)
        return ((slope * logits[:, 0]).sum() + constant) / self.n_members
