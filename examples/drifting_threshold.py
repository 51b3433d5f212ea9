"""A frozen model's threshold follows a drifting class share, on generated data.

Needs the extra `plot`. Writes drifting_threshold.png.
"""

import copy

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression

from sknondecomp import PluginFClassifier

rng = np.random.default_rng(0)


def draw(n_rows: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Draw two overlapping classes."""
    y = rng.random(n_rows) < share
    return rng.normal(size=(n_rows, 2)) + y[:, None], y


fixed = PluginFClassifier(LogisticRegression(), random_state=0).fit(*draw(5000, 0.05))
moving = copy.deepcopy(fixed)
shares = 0.05 + 0.45 * np.sin(np.linspace(0, np.pi, 40)) ** 2
thresholds, scores = [], []
for share in shares:
    X, y = draw(2000, share)
    scores.append([model.score(X, y) for model in (moving, fixed)])  # before the labels are used
    thresholds.append(moving.update_threshold(X, y, half_life=2000).threshold_)

figure, (top, bottom) = plt.subplots(2, sharex=True, layout="constrained")
top.plot(shares, color="0.5", label="positive share")
top.plot(thresholds, label="updated threshold")
top.axhline(fixed.threshold_, color="C1", label="fixed threshold")
top.legend()
bottom.plot(scores)
bottom.set(xlabel="chunk", ylabel="F1 on the next chunk")
figure.savefig("drifting_threshold.png", dpi=90)
print("Mean F1: {:.3f} with updates, {:.3f} without.".format(*np.mean(scores, 0)))
