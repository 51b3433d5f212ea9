"""Growing and using FastXML's trees."""

import numpy as np

from sknondecomp.extreme._compiled import Arrays, draw, fast_kernel, gather, grown, kernel


@fast_kernel
def _split_by_ndcg(
    Y: Arrays, n_labels: int, mass: np.ndarray, discount: np.ndarray, state: np.ndarray
) -> np.ndarray:
    """Alternate between ranking each side's labels and moving rows to the better side.

    `mass` is a row's weight over its ideal DCG.
    """
    pointers, labels, _ = Y
    side = np.empty(len(mass), np.int64)
    for i in range(len(mass)):
        side[i] = draw(state, 2)
    gain = np.empty((2, n_labels))
    for _ in range(5):  # More rounds cost time, and gain no precision.
        votes = np.zeros((2, n_labels))
        for i in range(len(mass)):
            for k in range(pointers[i], pointers[i + 1]):
                votes[side[i], labels[k]] -= mass[i]
        for s in range(2):
            ranking = np.argsort(votes[s], kind="mergesort")
            for rank in range(n_labels):
                gain[s, ranking[rank]] = discount[rank]
        moved = 0
        for i in range(len(mass)):
            advantage = 0.0
            for k in range(pointers[i], pointers[i + 1]):
                advantage += gain[1 - side[i], labels[k]] - gain[side[i], labels[k]]
            if advantage > 1e-12:
                side[i], moved = 1 - side[i], moved + 1
        if moved <= len(mass) // 1000:
            break
    return side


@fast_kernel
def _transpose(X: Arrays, n_columns: int) -> Arrays:
    """Return the columns, with one more for the bias."""
    pointers, indices, values = X
    n_rows = len(pointers) - 1
    ends = np.zeros(n_columns + 3, np.int64)
    for column in indices:
        ends[column + 2] += 1
    for j in range(n_columns + 1):
        ends[j + 2] += ends[j + 1]
    rows = np.empty(len(indices) + n_rows, np.int32)
    copied = np.ones(len(indices) + n_rows, np.float32)
    for i in range(n_rows):
        for k in range(pointers[i], pointers[i + 1]):
            at = ends[indices[k] + 1]
            rows[at], copied[at], ends[indices[k] + 1] = i, values[k], at + 1
        rows[len(indices) + i] = i
    ends[n_columns + 1] = len(rows)
    return ends[:-1], rows, copied


@fast_kernel
def _separate(
    X: Arrays, n_columns: int, side: np.ndarray, cost: np.ndarray, l1: float, state: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit logistic regression by Newton steps and coordinate descent.

    The penalty is l1 |w| + (1 - l1) w^2 / 2. Returns the weights, with the bias last,
    and each row's score.
    """
    pointers, rows, values = _transpose(X, n_columns)
    w, z, order = np.zeros(n_columns + 1), np.zeros(len(side)), np.arange(n_columns + 1)
    slope, curvature = np.empty(len(side)), np.empty(len(side))
    for _ in range(2):
        for i in range(len(side)):
            p = 1 / (1 + np.exp(-min(max(z[i], -30), 30)))
            # The floor stands in for a line search.
            slope[i] = cost[i] * (p - side[i])
            curvature[i] = cost[i] * max(p * (1 - p), 0.25 * abs(p - side[i]), 0.01)
        for sweep in range(2):
            for place in range(n_columns + 1):
                other = place + draw(state, n_columns + 1 - place)
                j = order[other]
                order[other], order[place] = order[place], j
                if sweep and w[j] == 0:
                    continue
                g, h = 0.0, 1e-12
                for k in range(pointers[j], pointers[j + 1]):
                    g += slope[rows[k]] * values[k]
                    h += curvature[rows[k]] * values[k] ** 2
                free = w[j] - g / h
                if j < n_columns:
                    free = np.sign(free) * max(abs(free) * h - l1, 0) / (h + 1 - l1)
                step = free - w[j]
                if step != 0:
                    w[j] += step
                    for k in range(pointers[j], pointers[j + 1]):
                        z[rows[k]] += step * values[k]
                        slope[rows[k]] += step * values[k] * curvature[rows[k]]
    return w, z


@fast_kernel
def _leaf(Y: Arrays, n_labels: int, weight: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the commonest labels, and every label's frequency."""
    minus_counts, total = np.zeros(n_labels), 0.0
    for i in range(len(weight)):
        total += weight[i]
        for k in range(Y[0][i], Y[0][i + 1]):
            minus_counts[Y[1][k]] -= weight[i]
    best = np.argsort(minus_counts, kind="mergesort")[:size]
    for j in range(n_labels):
        minus_counts[j] /= -total
    return best, minus_counts


@fast_kernel
def grow_tree(
    X: Arrays,
    Y: Arrays,
    weight: np.ndarray,
    discount: np.ndarray,
    settings: tuple[int, float, float, int, int],
    seed: int,
) -> tuple[np.ndarray, np.ndarray, Arrays]:
    """Return each node's left child (the right one follows; 0 in a leaf), bias and entries.

    An inner node's entries are its feature weights, a leaf's its label frequencies.
    """
    n_features, C, l1, leaf_size, leaf_labels = settings
    n_rows, state = len(weight), np.full(1, seed, np.uint64)
    local_feature = np.full(n_features, -1, np.int32)
    local_label = np.full(len(discount), -1, np.int32)
    ideal, order = np.cumsum(discount), np.arange(n_rows).astype(np.int32)
    left, bias = np.zeros(2 * n_rows, np.int64), np.zeros(2 * n_rows)
    spans, ends = (np.zeros((2 * n_rows, 2), np.int64), np.zeros(2 * n_rows + 1, np.int64))
    keys, entries, at = np.empty(0, np.int32), np.empty(0, np.float32), 0
    spans[0, 1], node, n_nodes = n_rows, 0, 1
    while node < n_nodes:
        start, stop = spans[node, 0], spans[node, 1]
        rows, n = order[start:stop].copy(), stop - start
        own_labels, labels = gather(Y, rows, local_label)
        own_weight, mass = np.empty(n), np.empty(n)
        for i in range(n):
            own_weight[i] = weight[rows[i]]
            mass[i] = own_weight[i] / ideal[max(own_labels[0][i + 1] - own_labels[0][i] - 1, 0)]
        # There is a second try if the first splits nothing.
        for _ in range(2 if n > leaf_size else 0):
            side = _split_by_ndcg(own_labels, len(labels), mass, discount, state)
            totals = np.zeros(2)
            for i in range(n):
                totals[side[i]] += own_weight[i]
            if totals[0] == 0 or totals[1] == 0:
                continue
            cost = np.empty(n)
            for i in range(n):
                cost[i] = C * own_weight[i] * (totals[0] + totals[1]) / totals[side[i]]
            block, features = gather(X, rows, local_feature)
            w, z = _separate(block, len(features), side, cost, l1, state)
            low, high = start, stop
            for i in range(n):  # Rows go by the separator's sign, as in prediction.
                if z[i] > 0:
                    order[high - 1], high = rows[i], high - 1
                else:
                    order[low], low = rows[i], low + 1
            if start < low < stop:
                keys = grown(keys, at + len(features))
                entries = grown(entries, at + len(features))
                for j in range(len(features)):
                    if w[j] != 0:
                        keys[at], entries[at], at = features[j], w[j], at + 1
                spans[n_nodes, 0], spans[n_nodes, 1] = start, low
                spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = low, stop
                left[node], bias[node], n_nodes = n_nodes, w[-1], n_nodes + 2
                break
        if left[node] == 0:
            best, frequency = _leaf(own_labels, len(labels), own_weight, leaf_labels)
            keys, entries = grown(keys, at + len(best)), grown(entries, at + len(best))
            for j in best:
                keys[at], entries[at], at = labels[j], frequency[j], at + 1
        ends[node + 1], node = at, node + 1
    return (
        left[:n_nodes].copy(),
        bias[:n_nodes].copy(),
        (ends[: n_nodes + 1].copy(), keys[:at].copy(), entries[:at].copy()),
    )


@kernel
def search(
    forest: tuple[Arrays, Arrays], n_features: int, top_k: int, thresholds: np.ndarray, X: Arrays
) -> Arrays:
    """Average the leaves that each row reaches, and keep the best labels that pass."""
    (roots, left, bias), (pointers, keys, entries) = forest
    x, total = np.zeros(n_features), np.zeros(len(thresholds))
    touched, minus_p = np.empty(len(thresholds), np.int32), np.empty(len(thresholds))
    ends, labels, proba, at = (np.zeros(len(X[0]), np.int64), np.empty(0, np.int32), np.empty(0), 0)
    for row in range(len(ends) - 1):
        for k in range(X[0][row], X[0][row + 1]):
            x[X[1][k]] = X[2][k]
        n_touched = 0
        for root in roots:
            node = root
            while left[node]:
                z = bias[node]
                for k in range(pointers[node], pointers[node + 1]):
                    z += entries[k] * x[np.uint32(keys[k])]
                node = root + left[node] + (z > 0)
            for k in range(pointers[node], pointers[node + 1]):
                if total[keys[k]] == 0 and entries[k] > 0:
                    touched[n_touched], n_touched = keys[k], n_touched + 1
                total[keys[k]] += entries[k]
        n_passed = 0
        for i in range(n_touched):
            label = touched[i]
            p, total[label] = total[label] / len(roots), 0
            if p >= thresholds[label]:
                touched[n_passed], minus_p[n_passed], n_passed = label, -p, n_passed + 1
        labels, proba = grown(labels, at + n_passed), grown(proba, at + n_passed)
        for i in np.argsort(minus_p[:n_passed], kind="mergesort")[:top_k]:
            labels[at], proba[at], at = touched[i], -minus_p[i], at + 1
        for k in range(X[0][row], X[0][row + 1]):
            x[X[1][k]] = 0
        ends[row + 1] = at
    return ends, labels[:at].copy(), proba[:at].copy()
