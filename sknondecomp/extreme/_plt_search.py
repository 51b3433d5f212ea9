"""Exact searches for the mean of label trees. A path's probability never grows, so bounds prune.

One queue holds the inner nodes of all trees, the likeliest first. A label's mean is at most its
greatest probability in any tree, so a label that has not been met cannot beat the queue's head.
"""

import heapq

import numpy as np

from sknondecomp.extreme._compiled import Arrays, grown, kernel

# The trees, as `joined` gives them; the weights as CSR by feature with sorted nodes; the biases.
Predictor = tuple[tuple[np.ndarray, ...], Arrays, np.ndarray]
# Each node's logit and probability, the last row that expanded it, and the last that met a label.
Scratch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel
def _scratch(model: Predictor) -> Scratch:
    n_nodes, n_labels = len(model[2]), model[0][4].shape[1]
    return np.empty(n_nodes), np.empty(n_nodes), np.full(n_nodes, -1), np.full(n_labels, -1)


@kernel
def _first_from(weights: Arrays, features: np.ndarray, node: int) -> np.ndarray:
    """Find, for each feature, where its weights for this node and later ones begin.

    The bisections run in step and without branches, so that their waits for memory overlap.
    """
    pointers, nodes, _ = weights
    starts, sizes = np.empty(len(features), np.int64), np.empty(len(features), np.int64)
    waiting, n_waiting = np.empty(len(features), np.int64), 0
    for i in range(len(features)):
        starts[i], waiting[n_waiting] = pointers[features[i]], i
        sizes[i] = pointers[features[i] + 1] - starts[i]
        n_waiting += sizes[i] > 0
    while n_waiting:
        n_before, n_waiting = n_waiting, 0
        for at in range(n_before):
            i = np.uint64(waiting[at])  # type: ignore[assignment]
            half = sizes[i] >> 1
            starts[i] += (sizes[i] - half) * (nodes[np.uint64(starts[i] + half)] < node)
            sizes[i], waiting[np.uint64(n_waiting)] = half, i
            n_waiting += half > 0
    return starts


@kernel
def _expand(model: Predictor, X: Arrays, row: int, node: int, p: float, scratch: Scratch) -> None:
    """Compute the logits of a node's children, unless this row has them."""
    trees, (pointers, nodes, weights), bias = model
    z, proba, expanded, _ = scratch
    if expanded[node] == row:
        return
    expanded[node], proba[node], first, stop = row, p, trees[0][node], trees[1][node]
    for child in range(first, stop):
        z[child] = bias[child]
    features = X[1][X[0][row] : X[0][row + 1]]
    for i, start in enumerate(_first_from(model[1], features, first)):
        value = np.float64(X[2][X[0][row] + i])
        for j in range(np.uint64(start), np.uint64(pointers[features[i] + 1])):
            if nodes[j] >= stop:
                break
            z[np.uint32(nodes[j])] += value * weights[j]


@kernel
def _deepest_known(parent: np.ndarray, leaf: int, row: int, scratch: Scratch) -> tuple[int, float]:
    """Return the lowest node above a leaf, or the leaf, whose probability is known; and that."""
    z, proba, expanded, _ = scratch
    node = leaf
    while expanded[parent[node]] != row:
        node = parent[node]
    return node, proba[parent[node]] / (1 + np.exp(-z[node]))


@kernel
def _mean(
    model: Predictor, X: Arrays, row: int, label: int, needed: float, scratch: Scratch
) -> float:
    """Return a label's mean probability, or -1 once it is known to fall short of `needed`."""
    leaves = model[0][4][:, label]
    while True:
        total, next_node, next_p = 0.0, -1, -1.0
        for leaf in leaves:
            node, p = _deepest_known(model[0][2], leaf, row, scratch)
            total += p
            if node != leaf and p > next_p:
                next_node, next_p = node, p
        if next_node < 0:
            return total / len(leaves)
        if total / len(leaves) < needed:
            return -1.0
        _expand(model, X, row, next_node, next_p, scratch)


@kernel
def _search_row(
    model: Predictor, X: Arrays, row: int, top_k: int, least: np.ndarray, scratch: Scratch
) -> list[tuple[float, int]]:
    """Return the (probability, label) of the best labels that reach their thresholds."""
    first, stop, parent, labels, leaves = model[0]
    z, met = scratch[0], scratch[3]
    frontier = [(0.0, 0) for _ in range(0)]  # This heap has the likeliest node first.
    found = [(0.0, 0) for _ in range(0)]  # This heap has the least likely label first.
    for top in leaves[:, 0]:
        while parent[top] != top:
            top = parent[top]
        _expand(model, X, row, top, 1.0, scratch)
        frontier.append((-1.0, top))
    to_beat, likely = -1.0, [(0.0, 0) for _ in range(0)]
    while frontier:
        minus_p, node = heapq.heappop(frontier)
        if -minus_p <= to_beat:
            break
        _expand(model, X, row, node, -minus_p, scratch)
        # A sigmoid is below exp(z), so most children are refused without computing it.
        hopeless = np.log(max(least[node], to_beat) / -minus_p) - 1e-9
        for child in range(first[node], stop[node]):
            if z[child] >= hopeless:
                p = -minus_p / (1 + np.exp(-z[child]))
                if p >= least[child] and p > to_beat:
                    heapq.heappush(frontier if labels[child] < 0 else likely, (-p, child))
        while likely and -likely[0][0] > to_beat:
            leaf = heapq.heappop(likely)[1]
            if met[labels[leaf]] != row:
                met[labels[leaf]] = row
                p = _mean(model, X, row, labels[leaf], max(least[leaf], to_beat), scratch)
                if p >= least[leaf] and p > to_beat:
                    heapq.heappush(found, (p, labels[leaf]))
                    if len(found) > top_k:
                        heapq.heappop(found)
                    to_beat = found[0][0] if len(found) == top_k else -1.0
        likely.clear()
    return found


@kernel
def search(model: Predictor, top_k: int, least: np.ndarray, X: Arrays) -> Arrays:
    """Return each row's labels and probabilities; `least` is each node's threshold."""
    ends, scratch = np.zeros(len(X[0]), np.int64), _scratch(model)
    labels, proba, at = np.empty(0, np.int32), np.empty(0), 0
    for row in range(len(ends) - 1):
        found = _search_row(model, X, row, top_k, least, scratch)
        labels, proba = grown(labels, at + len(found)), grown(proba, at + len(found))
        for p, label in found:
            labels[at], proba[at] = label, p
            at += 1
        ends[row + 1] = at
    return ends, labels[:at].copy(), proba[:at].copy()


@kernel
def _set_threshold(model: Predictor, least: np.ndarray, node: int, threshold: float) -> None:
    """Change a leaf's threshold, and its ancestors' minima, which may rise or fall."""
    first, stop, parent, _, _ = model[0]
    while least[node] != threshold:
        was, least[node] = least[node], threshold
        node = parent[node]
        if threshold > least[node]:
            if was > least[node]:
                return
            threshold = np.inf
            for child in range(first[node], stop[node]):
                threshold = min(threshold, least[child])


@kernel
def search_and_tune(
    model: Predictor,
    least: np.ndarray,
    X: Arrays,
    Y: Arrays,
    weight: np.ndarray,
    counts: Arrays,
    beta: float,
) -> None:
    """Run OFO with the search in the loop: a row costs only its true and predicted labels."""
    a, b, floors = counts
    scratch, last_true = _scratch(model), np.full(len(a), -1)
    for row in range(len(weight)):
        found = _search_row(model, X, row, len(a), least, scratch)
        touched = [np.int64(label) for label in Y[1][Y[0][row] : Y[0][row + 1]]]
        for label in touched:
            last_true[label] = row
            b[label] += weight[row] * beta**2
        for _, label in found:
            a[label] += weight[row] * (last_true[label] == row)
            b[label] += weight[row]
            touched.append(label)
        for label in touched:
            for leaf in model[0][4][:, label]:
                _set_threshold(model, least, leaf, max(a[label] / b[label], floors[label]))
