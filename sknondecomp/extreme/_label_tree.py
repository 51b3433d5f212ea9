"""Building a label tree.

Nodes are numbered level by level, so a node's children are consecutive and the leaves
come last. Node 0 stands above the root and has probability 1.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from sknondecomp.extreme._compiled import Arrays, arrays, draw, fast_kernel

# The first child of each inner node (and an end), each node's parent, each leaf's label.
Tree = tuple[np.ndarray, np.ndarray, np.ndarray]

MAX_IMBALANCE = 4  # The largest cluster may be so many times the mean size.


@fast_kernel
def _pull(vectors: Arrays, label: int, factor: float, centres: np.ndarray, side: int) -> float:
    """Add a label's vector to a centre; return the change in its squared length."""
    pointers, indices, values = vectors
    change = 0.0
    for k in range(pointers[label], pointers[label + 1]):
        step = factor * values[k]
        change += step * (2 * centres[indices[k], side] + step)
        centres[indices[k], side] += step
    return change


@fast_kernel
def _halve(
    vectors: Arrays, order: np.ndarray, cut: int, centres: np.ndarray, state: np.ndarray
) -> None:
    """Reorder labels by balanced spherical 2-means, so that `cut` parts the clusters."""
    pointers, indices, values = vectors
    n = len(order)
    side, gap, squares = np.full(n, -1), np.zeros(n), np.zeros(2)
    for start in range(2):
        side[(draw(state, n // 2) * 2 + start) % n] = start
    for i in range(n):
        if side[i] >= 0:
            squares[side[i]] += _pull(vectors, order[i], 1.0, centres, side[i])
    ranking = np.arange(n)
    for _ in range(12):
        first, second = (1 / np.sqrt(abs(squares[0]) + 1e-9), 1 / np.sqrt(abs(squares[1]) + 1e-9))
        for i in range(n):
            gap[i] = 0
            for k in range(pointers[order[i]], pointers[order[i] + 1]):
                gap[i] += values[k] * (
                    second * centres[indices[k], 1] - first * centres[indices[k], 0]
                )
        ranking, moved = np.argsort(gap, kind="mergesort"), 0
        for rank in range(n):
            i, new = ranking[rank], int(rank >= cut)
            if side[i] != new:
                if side[i] >= 0:
                    squares[side[i]] += _pull(vectors, order[i], -1.0, centres, side[i])
                squares[new] += _pull(vectors, order[i], 1.0, centres, new)
                side[i], moved = new, moved + 1
        if moved <= n // 200:
            break
    before = order.copy()
    for i in range(n):
        order[i] = before[ranking[i]]
        for k in range(pointers[before[i]], pointers[before[i] + 1]):
            centres[indices[k], 0] = centres[indices[k], 1] = 0


@fast_kernel
def _halve_all(
    vectors: Arrays, order: np.ndarray, edges: np.ndarray, n_features: int, state: np.ndarray
) -> None:
    centres = np.zeros((n_features, 2), np.float32)
    for i in range(0, len(edges) - 1, 2):
        _halve(vectors, order[edges[i] : edges[i + 2]], edges[i + 1] - edges[i], centres, state)


def _refined(vectors: Any, cluster: np.ndarray, rounds: int) -> np.ndarray:
    """Move labels to their nearest centres, so that clusters follow topics of unequal size."""
    n_labels, n_clusters = len(cluster), cluster.max() + 1
    vectors = vectors[:, np.unique(vectors.indices)] if vectors.shape[1] > vectors.nnz else vectors
    for _ in range(rounds if vectors.nnz else 0):
        members = sparse.eye_array(n_clusters, dtype=np.float32, format="csc")[:, cluster]
        likeness = vectors @ normalize(members.tocsr() @ vectors).T.toarray(order="C")
        moved = np.where(likeness.max(1) > 0, likeness.argmax(1), cluster)
        while not (sizes := np.bincount(moved, minlength=n_clusters)).all():
            moved = np.where(sizes[cluster] == 0, cluster, moved)
        if sizes.max() > MAX_IMBALANCE * n_labels / n_clusters:
            break
        cluster = moved
    return cluster


def build_tree(
    X: Any, Y: Any, *, cluster: bool, arity: int, max_leaves: int, rounds: int, seed: int
) -> Tree:
    """Halve the labels until at most `max_leaves` are together; join halvings into levels.

    Then `rounds` of k-means move labels between sibling clusters.
    """
    n_labels = Y.shape[1]
    depth = max(int(np.ceil(np.log2(n_labels / max_leaves))), 0)
    order = np.random.default_rng(seed).permutation(n_labels)
    n_levels = -(-depth // (arity.bit_length() - 1))
    widths = 2 ** (np.arange(n_levels + 1) * depth // max(n_levels, 1))
    fans = np.repeat(widths[1:] // widths[:-1], widths[:-1])

    def edges(halvings: int) -> np.ndarray:
        return np.arange(2**halvings + 1) * n_labels // 2**halvings

    sizes = np.diff(edges(depth))
    if cluster and depth:
        # A label is the unit-length mean of its rows (Prabhu et al. 2018).
        vectors = normalize(sparse.csr_array(Y.T, dtype=np.float32) @ X, copy=False)
        state = np.array([seed], np.uint64)
        for halvings in range(1, depth + 1):
            _halve_all(arrays(vectors), order, edges(halvings), X.shape[1], state)
        families = np.split(order, edges(depth)[:: fans[-1]][1:-1]) if rounds else []
        for labels, counts in zip(families, sizes.reshape(-1, fans[-1]), strict=False):
            found = _refined(vectors[labels], np.arange(len(counts)).repeat(counts), rounds)
            labels[:], counts[:] = labels[np.argsort(found, stable=True)], np.bincount(found)
    n_children = np.concatenate([[1], fans, sizes])
    parent = np.r_[0, np.repeat(np.arange(len(n_children)), n_children)]
    return np.r_[1, 1 + n_children.cumsum()], parent, order


def rows_by_node(tree: Tree, Y: Any) -> sparse.csc_array:
    """Return the (rows, nodes) matrix of who has a label under each node."""
    first_child, parent, order = tree
    node = len(first_child) - 1 + np.argsort(order)
    path = [node]
    while node[0] > 1:
        path.append(node := parent[node])
    label = np.tile(np.arange(len(order)), len(path))
    ancestors = sparse.csr_array(
        (np.ones(len(label), bool), (label, np.concatenate(path))), shape=(len(order), len(parent))
    )
    below = (Y.astype(bool) @ ancestors)[:, 1:]
    return sparse.hstack([sparse.csc_array(np.ones((Y.shape[0], 1), bool)), below], format="csc")


def levels(tree: Tree) -> list[range]:
    """Return the nodes of each level, from the root's down."""
    first_child, found = tree[0], [range(1, 2)]
    while found[-1].start < len(first_child) - 1:
        found.append(range(first_child[found[-1].start], first_child[found[-1].stop]))
    return found


def least_below(tree: Tree, thresholds: np.ndarray) -> np.ndarray:
    """Give each node the least threshold among its labels."""
    first_child, _, order = tree
    least = np.r_[np.empty(len(first_child) - 1), thresholds[order]]
    for nodes in [*levels(tree)[-2::-1], range(1)]:
        least[nodes] = np.minimum.reduceat(least[: first_child[nodes.stop]], first_child[nodes])
    return least


def joined(trees: list[Tree]) -> tuple[np.ndarray, ...]:
    """Put the nodes of one tree after another's.

    Return each node's first child and the end of its children, its parent and its label, or -1;
    and each tree's leaf for each label.
    """
    parts = []
    for number, (first_child, parent, order) in enumerate(trees):
        start, n_inner = number * len(parent), len(first_child) - 1
        children = np.r_[first_child, np.full(len(order), first_child[-1])] + start
        leaves = np.empty((1, len(order)), np.int64)
        leaves[0, order] = start + n_inner + np.arange(len(order))
        labels = np.r_[np.full(n_inner, -1), order]
        parts.append((children[:-1], children[1:], parent + start, labels, leaves))
    return tuple(np.concatenate(part, dtype=np.int64) for part in zip(*parts, strict=True))
