"""Finding the mixture of classes that best explains a sample."""

import numpy as np
from scipy.optimize import brentq, lsq_linear, minimize

BANDWIDTH = 0.1  # KDEy's Gaussian kernel has this width on the simplex.
DENSITY_GRID = np.linspace(0, 1, 1001)
HISTOGRAM_SIZES = range(10, 111, 10)
# Bins need so many rows on average, since empty ones pull a class's prevalence towards 0.
ROWS_PER_BIN = 2

# The held-out probabilities of one class, and weights that sum to 1.
ClassRows = tuple[np.ndarray, np.ndarray]


def match_means(class_means: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the prevalences that bring `prevalences @ class_means` nearest to `mean`.

    Where the classes look alike, that is `mean` itself: the unadjusted count.
    """
    if np.abs(class_means - class_means[0]).max() < 1e-9:
        return mean
    if len(mean) == 2:
        low, high = class_means[:, 1]
        share = min(max((mean[1] - low) / (high - low), 0.0), 1.0)
        return np.array([1 - share, share])
    return mixture_weights(class_means.T, mean)


def mixture_weights(parts: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return the weights, not negative and with sum 1, that bring `parts @ weights` nearest."""
    stiff = 1e3 * max(np.abs(parts).max(), 1)  # A heavy extra equation makes them sum to 1.
    system = np.vstack([parts, np.full(parts.shape[1], stiff)])
    weights = lsq_linear(system, np.r_[whole, stiff], (0, np.inf), "bvls").x.clip(min=0)
    return weights / weights.sum()


def most_likely_prevalences(likelihood: np.ndarray) -> np.ndarray:
    """Maximise the concave sum(log(likelihood @ shares)): the point EM converges to."""
    likelihood = likelihood + 1e-100
    n_classes = likelihood.shape[1]
    if n_classes == 2:
        first, second = likelihood.T
        gap = second - first

        def slope(share: float) -> float:
            return (gap / ((1 - share) * first + share * second)).sum()

        at_ends = slope(0), slope(1)
        if at_ends[0] > 0 > at_ends[1]:
            share = brentq(slope, 0, 1, xtol=1e-7)
        else:
            share = (1 + np.sign(sum(at_ends))) / 2
        return np.array([1 - share, share])

    likelihood /= likelihood.max(1, keepdims=True)

    def loss(prevalences: np.ndarray) -> tuple[float, np.ndarray]:
        # Adding the sum puts the optimum on the simplex with no constraint.
        mixed = likelihood @ prevalences
        return prevalences.sum() - np.log(mixed).mean(), 1 - (1 / mixed) @ likelihood / len(mixed)

    start = likelihood.mean(0) / likelihood.mean(0).sum()
    prevalences = minimize(loss, start, jac=True, bounds=[(1e-7, None)] * n_classes, tol=1e-10).x
    return prevalences / prevalences.sum()


def tabulate_density(rows: ClassRows) -> np.ndarray:
    """Return a class's kernel density on the grid, for two classes."""
    proba, weight = rows
    size = len(DENSITY_GRID)
    mass = np.bincount(np.rint(proba[:, 1] * (size - 1)).astype(int), weight, size)
    # Both coordinates of (1 - p, p) move, which doubles the squared distance.
    kernel = np.exp(-((np.linspace(-1, 1, 2 * size - 1) / BANDWIDTH) ** 2))
    return np.convolve(kernel, mass, mode="valid")


def density(rows: ClassRows, points: np.ndarray) -> np.ndarray:
    """Return a class's kernel density at each point, up to a shared factor."""
    proba, weight = rows
    parts = []
    for part in np.array_split(points, 1 + len(points) // 1024):
        squares = (part**2).sum(1)[:, None] - 2 * part @ proba.T + (proba**2).sum(1)
        parts.append(np.exp(-squares / (2 * BANDWIDTH**2)) @ weight)
    return np.concatenate(parts)


def histogram_sizes(n_rows: float) -> list[int]:
    """Return HDy's numbers of bins, scaled down if the smaller class has too few rows for them."""
    scale = min(n_rows / ROWS_PER_BIN / HISTOGRAM_SIZES[-1], 1)
    return [max(round(size * scale), 2) for size in HISTOGRAM_SIZES]


def histograms(rows: ClassRows, sizes: list[int]) -> list[np.ndarray]:
    """Return HDy's histograms of the second class's probability."""
    proba, weight = rows
    return [
        np.bincount(np.minimum(proba[:, 1] * size, size - 1).astype(int), weight, size)
        for size in sizes
    ]


def match_histograms(by_class: list[list[np.ndarray]], proba: np.ndarray) -> np.ndarray:
    """Return the median, over histogram sizes, of the least Hellinger distance's shares."""
    grid = np.linspace(0, 1, 501)[:, None]
    sample = histograms((proba, np.ones(len(proba))), [*map(len, by_class[0])])
    best = [
        grid[(np.sqrt((1 - grid) * first + grid * second) @ np.sqrt(seen)).argmax(), 0]
        for first, second, seen in zip(*by_class, sample, strict=True)
    ]
    return np.array([1 - np.median(best), np.median(best)])
