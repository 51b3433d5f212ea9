"""One tree's nodes: training them on rows, and calibrating them on others."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from sknondecomp.extreme._compiled import arrays, stacked_rows
from sknondecomp.extreme._label_tree import Tree, levels, rows_by_node
from sknondecomp.extreme._plt_training import train_children

N_TASKS = 32
CALIBRATING_PAIRS = 100_000  # Each level is calibrated on so many pairs of a row and a node.
USUAL_SLOPE = 3.0  # A logit is usually this multiple of a margin.


class Solver(NamedTuple):
    """How nodes are trained."""

    C: float
    passes: int
    prune: float
    hinge: bool
    seed: int
    # This maps a function over the workers.
    run: Callable[[Callable[..., Any], list[tuple[Any, ...]]], list[Any]]


class Nodes(NamedTuple):
    """Each node's weights, its bias, and the weight of the rows that had a label below it."""

    coef: sparse.csr_array
    intercept: np.ndarray
    positives: np.ndarray

    @classmethod
    def untrained(cls, tree: Tree, n_features: int) -> Self:
        """Return nodes that have seen no row."""
        n_nodes = len(tree[1])
        coef = sparse.csr_array((n_nodes, n_features), dtype=np.float32)
        return cls(coef, np.zeros(n_nodes, np.float32), np.zeros(n_nodes))


def _train_task(*arguments: Any) -> Any:
    # A plain function travels to a cluster by name, and finds the workers' own cache.
    return train_children(*arguments)


def _has_both_classes(tree: Tree, positives: np.ndarray) -> np.ndarray:
    return (positives > 0) & (positives < positives[tree[1]])


def trained(old: Nodes, tree: Tree, X: Any, Y: Any, weight: np.ndarray, solver: Solver) -> Nodes:
    """Take a proximal step from the old nodes, the shorter the more rows they have seen."""
    first_child, parent, _ = tree
    members = rows_by_node(tree, Y)
    positives = old.positives + weight.astype(float) @ members
    learns = _has_both_classes(tree, positives)
    # Until a node has seen both classes it is a constant, and it starts from that.
    prior = np.log((positives + 1e-3) / (np.maximum(positives[parent] - positives, 0) + 1e-3))
    prior[learns & solver.hinge] = 0
    start = np.where(_has_both_classes(tree, old.positives), old.intercept, prior).astype(
        np.float32
    )

    data = first_child, arrays(X), arrays(members), weight * np.float32(solver.C)
    shared = *data, arrays(old.coef), start, learns, (1 + old.positives / 500) ** -0.5
    settings = X.shape[1], solver.passes, solver.prune, solver.seed, solver.hinge
    work = (np.diff(members.indptr)[: len(first_child) - 1] * (np.diff(first_child) + 8)).cumsum()
    cuts = np.searchsorted(work, np.linspace(0, work[-1], N_TASKS)) + 1
    cuts = np.unique(np.r_[0, cuts, len(work)].clip(0, len(work)))
    results = solver.run(
        _train_task, [(*shared, span, settings) for span in pairwise(cuts.tolist())]
    )

    above_root = np.zeros(2, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32)
    change = stacked_rows([above_root, *(part for part, _ in results)], X.shape[1])
    intercept = np.concatenate([start[:1], *(biases for _, biases in results)])
    return Nodes(old.coef + change if old.coef.nnz else change, intercept, positives)


def calibrated(nodes: Nodes, tree: Tree, X: Any, Y: Any, weight: np.ndarray, seed: int) -> Nodes:
    """Turn margins into logits, with a slope and an offset for each level, from held-out rows."""
    first_child, parent, _ = tree
    members, learnt = rows_by_node(tree, Y), _has_both_classes(tree, nodes.positives)
    slopes, offsets = np.ones(len(parent), np.float32), np.zeros(len(parent), np.float32)
    rng, sizes = np.random.default_rng(seed), np.diff(members.indptr)
    for level in levels(tree):
        parents = np.unique(parent[level])
        share = CALIBRATING_PAIRS / max(sizes[parents] @ np.diff(first_child)[parents], 1)
        share_of_parents = max(share**0.5, 16 / len(parents))
        pairs: list[Any] = [np.zeros((3, 0))]
        for node in parents[rng.random(len(parents)) < share_of_parents]:
            rows = members.indices[members.indptr[node] : members.indptr[node + 1]]
            rows = rows[rng.random(len(rows)) < share / min(share_of_parents, 1)]
            children = first_child[node] + np.flatnonzero(
                learnt[slice(*first_child[node : node + 2])]
            )
            margins = (X[rows] @ nodes.coef[children].T).toarray() + nodes.intercept[children]
            truth = members[:, children][rows].toarray()
            pairs.append([margins.ravel(), truth.ravel(), weight[rows].repeat(len(children))])
        own = np.array(level)[learnt[level]]
        slopes[own], offsets[own] = _platt(*np.hstack(pairs))
    coef = nodes.coef.copy()
    coef.data *= slopes.repeat(np.diff(coef.indptr))
    return Nodes(coef, nodes.intercept * slopes + offsets, nodes.positives)


def _platt(margins: np.ndarray, truth: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fit a slope and an offset, which few rows leave near their usual values."""
    usual = np.array([USUAL_SLOPE, 0])

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        z, pull = point[0] * margins + point[1], point - usual
        error = weight * (expit(z) - truth)
        total = weight @ (np.logaddexp(0, z) - truth * z) + pull @ pull / 2
        return total, np.array([error @ margins, error.sum()]) + pull

    return minimize(loss, usual, jac=True, bounds=[(0.01, None), (None, None)]).x
