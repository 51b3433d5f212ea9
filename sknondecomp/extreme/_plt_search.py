"""Exact searches in a label tree. A path's probability never grows, so bounds prune."""

import heapq

import numpy as np

from sknondecomp.extreme._compiled import Arrays, grown, kernel
from sknondecomp.extreme._label_tree import Tree

# The tree, the weights as CSR by feature with sorted nodes, and the biases.
Model = tuple[Tree, Arrays, np.ndarray]


@kernel
def _first_from(nodes: np.ndarray, node: int, start: int, end: int) -> int:
    """Bisect nodes[start:end] without branches, which a CPU would guess wrong half the time."""
    size = end - start
    while size > 1:
        half = size >> 1
        start += half * (nodes[np.uint64(start + half - 1)] < node)
        size -= half
    return start + (size > 0 and nodes[np.uint64(start)] < node)


@kernel
def _search_row(
    model: Model, X: Arrays, row: int, top_k: int, least: np.ndarray, z: np.ndarray
) -> list[tuple[float, int]]:
    """Return the (probability, node) of the best leaves that reach their thresholds."""
    (first_child, _, _), (pointers, nodes, weights), bias = model
    frontier = [(-1.0, 0)]  # inner nodes, the likeliest first
    found = [(0.0, 0) for _ in range(0)]  # leaves, the least likely first
    while frontier:
        minus_p, node = heapq.heappop(frontier)
        if len(found) == top_k and -minus_p <= found[0][0]:
            break
        first, stop = first_child[node], first_child[node + 1]
        for child in range(first, stop):
            z[child] = bias[child]
        for k in range(X[0][row], X[0][row + 1]):
            end, value = pointers[X[1][k] + 1], np.float64(X[2][k])
            start = _first_from(nodes, first, pointers[X[1][k]], end)
            for j in range(np.uint64(start), np.uint64(end)):
                if nodes[j] >= stop:
                    break
                z[np.uint32(nodes[j])] += value * weights[j]
        # A sigmoid is below exp(z), so most children are refused without computing it.
        bound = max(least[node], found[0][0] if len(found) == top_k else 0.0)
        hopeless = np.log(bound / -minus_p) - 1e-9
        for child in range(first, stop):
            if z[child] < hopeless:
                continue
            p = -minus_p / (1 + np.exp(-z[child]))
            if p < least[child]:
                continue
            if child < len(first_child) - 1:
                heapq.heappush(frontier, (-p, child))
            elif len(found) < top_k:
                heapq.heappush(found, (p, child))
            elif p > found[0][0]:
                heapq.heapreplace(found, (p, child))
    return found


@kernel
def search(model: Model, top_k: int, least: np.ndarray, X: Arrays) -> Arrays:
    """Return each row's labels and probabilities; `least` is each node's threshold."""
    first_child, _, order = model[0]
    ends, z = np.zeros(len(X[0]), np.int64), np.empty(len(least))
    labels, proba, at = np.empty(0, np.int32), np.empty(0), 0
    for row in range(len(ends) - 1):
        found = _search_row(model, X, row, top_k, least, z)
        labels, proba = grown(labels, at + len(found)), grown(proba, at + len(found))
        for p, leaf in found:
            labels[at], proba[at] = order[leaf - len(first_child) + 1], p
            at += 1
        ends[row + 1] = at
    return ends, labels[:at].copy(), proba[:at].copy()


@kernel
def _set_threshold(tree: Tree, least: np.ndarray, node: int, threshold: float) -> None:
    """Change a leaf's threshold, and its ancestors' minima, which may rise or fall."""
    first_child, parent, _ = tree
    while least[node] != threshold:
        was, least[node] = least[node], threshold
        node = parent[node]
        if threshold > least[node]:
            if was > least[node]:
                return
            threshold = np.inf
            for child in range(first_child[node], first_child[node + 1]):
                threshold = min(threshold, least[child])


@kernel
def search_and_tune(
    model: Model,
    least: np.ndarray,
    X: Arrays,
    Y: Arrays,
    weight: np.ndarray,
    counts: Arrays,
    beta: float,
) -> None:
    """Run OFO with the search in the loop: a row costs only its true and predicted labels."""
    first_child, _, order = model[0]
    a, b, floors = counts
    n_inner, z = len(first_child) - 1, np.empty(len(least))
    leaf_of, last_true = np.empty(len(order), np.int64), np.full(len(order), -1)
    for i in range(len(order)):
        leaf_of[order[i]] = n_inner + i
    for row in range(len(weight)):
        found = _search_row(model, X, row, len(order), least, z)
        touched = [np.int64(label) for label in Y[1][Y[0][row] : Y[0][row + 1]]]
        for label in touched:
            last_true[label] = row
            b[label] += weight[row] * beta**2
        for _, leaf in found:
            label = order[leaf - n_inner]
            a[label] += weight[row] * (last_true[label] == row)
            b[label] += weight[row]
            touched.append(label)
        for label in touched:
            _set_threshold(model[0], least, leaf_of[label], max(a[label] / b[label], floors[label]))
