"""Fitting a label tree's linear models, all children of a node together.

Siblings see the same rows, so their weights form one dense block over the features
of those rows, and each row updates all of them in vector instructions.
"""

import numpy as np

from sknondecomp.extreme._compiled import Arrays, draw, fast_kernel, gather, grown

ONE = np.float32(1)


@fast_kernel
def _sigmoid(z: np.float32) -> np.float32:
    # This takes exp(-z) as a 64th power of a short series, which vectorises better than a call.
    x = min(max(-z, np.float32(-20)), np.float32(20)) / np.float32(64)
    power = ONE + x * (
        ONE + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24)))
    )
    for _ in range(6):
        power *= power
    return ONE / (ONE + power)


@fast_kernel
def _log_loss_steps(
    z: np.ndarray,
    dual: np.ndarray,
    target: np.ndarray,
    active: np.ndarray,
    cost: float,
    length: float,
) -> None:
    """Move one row's duals, and replace its logits with the factor on it in each weight's step."""
    for c in range(len(z)):
        p, implied = _sigmoid(z[c]), np.float32(target[c]) - dual[c]
        # A Newton step, with a curvature large enough not to overshoot.
        curvature = max(
            max(p * (ONE - p), implied * (ONE - implied)), abs(implied - p) * np.float32(0.25)
        )
        step = active[c] * (implied - p) / (ONE + cost * length * curvature)
        dual[c] += step
        z[c] = cost * step


@fast_kernel
def _hinge_steps(
    z: np.ndarray,
    dual: np.ndarray,
    target: np.ndarray,
    active: np.ndarray,
    cost: float,
    length: float,
) -> None:
    """Do the same for the squared hinge loss, whose step is exact (Hsieh et al. 2008)."""
    ridge = np.float32(0.5) / cost
    pace = ONE / (length + ridge)
    for c in range(len(z)):
        sign = np.float32(2) * np.float32(target[c]) - ONE
        step = active[c] * max((ONE - sign * z[c] - ridge * dual[c]) * pace, -dual[c])
        dual[c] += step
        z[c] = sign * step


@fast_kernel
def _solve(
    rows: Arrays,
    targets: np.ndarray,
    costs: np.ndarray,
    active: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    passes: int,
    hinge: bool,
    state: np.ndarray,
) -> None:
    """Minimise |w - w at entry|^2 / 2 + sum of cost x loss, by dual coordinate ascent."""
    pointers, features, values = rows
    n_rows, n_children = targets.shape
    duals = np.zeros((n_rows, n_children), np.float32)
    z, order = np.empty(n_children, np.float32), np.arange(n_rows)
    for _ in range(passes):
        for place in range(n_rows):
            other = place + draw(state, n_rows - place)
            i = order[other]
            order[other], order[place] = order[place], i
            length = ONE
            for c in range(n_children):
                z[c] = bias[c]
            for k in range(pointers[i], pointers[i + 1]):
                value, row = values[k], weights[features[k]]
                length += value * value
                for c in range(n_children):
                    z[c] += value * row[c]
            if hinge:
                _hinge_steps(z, duals[i], targets[i], active, costs[i], length)
            else:
                _log_loss_steps(z, duals[i], targets[i], active, costs[i], length)
            for c in range(n_children):
                bias[c] += z[c]
            for k in range(pointers[i], pointers[i + 1]):
                value, row = values[k], weights[features[k]]
                for c in range(n_children):
                    row[c] += value * z[c]


@fast_kernel
def train_children(
    first_child: np.ndarray,
    X: Arrays,
    members: Arrays,
    costs: np.ndarray,
    old: Arrays,
    start: np.ndarray,
    active: np.ndarray,
    pace: np.ndarray,
    parents: tuple[int, int],
    settings: tuple[int, int, float, int, bool],
) -> tuple[Arrays, np.ndarray]:
    """Train the children of a range of nodes; return their weights' changes and biases.

    `members` lists each node's rows and `old` its weights. `start` holds the biases,
    `active` flags the nodes that have seen both classes, and `pace` scales a parent's costs.
    """
    n_features, passes, prune, seed, hinge = settings
    offset, n_nodes = (first_child[parents[0]], first_child[parents[1]] - first_child[parents[0]])
    ends, biases = (np.zeros(n_nodes + 1, np.int64), start[offset : offset + n_nodes].copy())
    kept, changes, n_kept = np.empty(0, np.int32), np.empty(0, np.float32), 0
    local, place = np.full(n_features, -1, np.int32), np.empty(len(costs), np.int64)
    for parent in range(parents[0], parents[1]):
        first, n_children = (first_child[parent], first_child[parent + 1] - first_child[parent])
        rows = members[1][members[0][parent] : members[0][parent + 1]]
        block, used = gather(X, rows, local)
        width = n_children if n_children < 3 else -(-n_children // 8) * 8
        targets = np.zeros((len(rows), width), np.uint8)
        own_costs = np.empty(len(rows), np.float32)
        weights = np.zeros((len(used), width), np.float32)
        bias, learns = np.zeros(width, np.float32), np.zeros(width, np.float32)
        for i in range(len(rows)):
            place[rows[i]], own_costs[i] = i, costs[rows[i]] * pace[parent]
        for j in range(len(used)):
            local[used[j]] = j
        for c in range(n_children):
            bias[c], learns[c] = start[first + c], active[first + c]
            for k in range(members[0][first + c], members[0][first + c + 1]):
                targets[place[members[1][k]], c] = 1
            for k in range(old[0][first + c], old[0][first + c + 1]):
                if local[old[1][k]] >= 0:
                    weights[local[old[1][k]], c] = old[2][k]
        for feature in used:
            local[feature] = -1
        before = weights.copy()
        state = np.full(1, seed * 1_000_003 + parent, np.uint64)
        _solve(block, targets, own_costs, learns, weights, bias, passes, hinge, state)
        for c in range(n_children):
            kept, changes = (grown(kept, n_kept + len(used)), grown(changes, n_kept + len(used)))
            for j in range(len(used)):
                if abs(weights[j, c]) > prune and weights[j, c] != before[j, c]:
                    kept[n_kept], changes[n_kept] = (used[j], weights[j, c] - before[j, c])
                    n_kept += 1
            ends[first + c - offset + 1], biases[first + c - offset] = n_kept, bias[c]
    return (ends, kept[:n_kept].copy(), changes[:n_kept].copy()), biases
