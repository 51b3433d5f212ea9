"""Tasks that need a network of one's own: images, masks, tokens and tags, each with a small module.

Fashion-MNIST is read from FASHION_DIR, which is by default where Debian's package puts it.
"""

import gzip
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from sknondecomp.datasets import load_xmc_file

FASHION = Path(os.environ.get("FASHION_DIR", "/usr/share/datasets/fashion-mnist"))
PADDING = -100


@dataclass(frozen=True)
class Task:
    """Rows, a module, and a plain recipe: AdamW under a one-cycle schedule that peaks at `lr`."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    module: Callable[[], nn.Module]
    epochs: int
    lr: float = 0.01
    batch_size: int = 64
    n_classes: int = 2
    n_labels: int | None = None
    test_weight: np.ndarray | None = None  # gives the test rows the training prevalences

    @property
    def n_trained(self) -> int:
        """The loop trains on so many first rows, and leaves the rest to tune a rule on."""
        return len(self.y) * 4 // 5

    def train(self, loss: Callable[[Tensor, Tensor], Tensor], seed: int) -> nn.Module:
        """Run the plain loop."""
        torch.manual_seed(seed)
        module, n = self.module(), self.n_trained
        X, y = torch.as_tensor(self.X[:n]), torch.as_tensor(self.y[:n])
        optimizer = torch.optim.AdamW(module.parameters(), self.lr, fused=True)
        n_steps = self.epochs * len(range(0, n, self.batch_size))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.lr, n_steps)
        for _ in range(self.epochs):
            for rows in torch.randperm(n).split(self.batch_size):
                optimizer.zero_grad()
                loss(module(X[rows]), y[rows]).backward()
                optimizer.step()
                schedule.step()
        return module.eval()


@cache
def garments(part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return Fashion-MNIST's "train" or "t10k" part."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"{part}-{name}-ubyte.gz").read_bytes()), "u1")
        for name in ("images-idx3", "labels-idx1")
    )
    return pixels[16:].reshape(-1, 1, 28, 28) / np.float32(255) - 0.3, labels[8:].astype(int)


def by_class(y: np.ndarray, counts: Any, seed: int) -> np.ndarray:
    """Draw so many rows of each class, in a random order."""
    rng = np.random.default_rng(seed)
    drawn = [rng.choice(np.flatnonzero(y == k), n, replace=False) for k, n in enumerate(counts)]
    return rng.permutation(np.concatenate(drawn))


def convolution(n_in: int, n_out: int, size: int = 3, stride: int = 1) -> nn.Module:
    """Return a padded convolution with batch normalisation and a ReLU."""
    layer = nn.Conv2d(n_in, n_out, size, stride, size // 2)
    return nn.Sequential(layer, nn.BatchNorm2d(n_out), nn.ReLU())


def garment_network(n_outputs: int) -> nn.Module:
    """Return two strided convolutions and two dense layers."""
    body = convolution(1, 16, 5, 2), convolution(16, 32, 3, 2), nn.Flatten(), nn.Dropout(0.3)
    return nn.Sequential(*body, nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, n_outputs))


def shirts(data: Path, seed: int, garment: int = 6) -> Task:
    """One garment among the others, in 3% of 6,000 images."""
    (X, y), (X_test, y_test) = garments("train"), garments("t10k")
    y, y_test = (y == garment) * 1, (y_test == garment) * 1
    rows, weight = by_class(y, [5820, 180], seed), np.where(y_test, 0.03 / 0.1, 0.97 / 0.9)
    module = partial(garment_network, 1)
    return Task(X[rows], y[rows], X_test, y_test, module, 12, 0.005, test_weight=weight)


def long_tail(data: Path, seed: int) -> Task:
    """Ten garments, whose numbers of images fall geometrically from 2,000 to 50."""
    X, y = garments("train")
    rows = by_class(y, np.geomspace(2000, 50, 10).round().astype(int), seed)
    module = partial(garment_network, 10)
    return Task(X[rows], y[rows], *garments("t10k"), module, 12, 0.005, n_classes=10)


class RowReader(nn.Module):
    """An LSTM that reads an image line by line."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, 32, batch_first=True), nn.Linear(32, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Score the last state."""
        return self.head(self.lstm(images[:, 0])[0][:, -1])


def coats(data: Path, seed: int) -> Task:
    """Another garment in 3% of the images, for a recurrent module."""
    return replace(shirts(data, seed, garment=4), module=RowReader, epochs=15, lr=0.01)


def digits(data: Path, seed: int) -> Task:
    """Find the digit 8 in 3% of 4,000 shifted and noisy images. A network is slow to start."""
    rng, source = np.random.default_rng(seed), load_digits()

    def images(pool: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        is_eight, X = rng.random(n) < 0.03, rng.normal(0, 0.15, (n, 1, 10, 10)).astype("f4")
        eights = rng.choice(pool[source.target[pool] == 8], n)
        picks = np.where(is_eight, eights, rng.choice(pool[source.target[pool] != 8], n))
        for i, (down, right) in enumerate(rng.integers(3, size=(n, 2))):
            X[i, 0, down : down + 8, right : right + 8] += source.images[picks[i]] / 16
        return X, is_eight * 1

    def module() -> nn.Module:
        body = nn.Conv2d(1, 12, 3), nn.ReLU(), nn.Conv2d(12, 16, 3), nn.ReLU(), nn.MaxPool2d(2)
        return nn.Sequential(*body, nn.Flatten(), nn.Linear(144, 32), nn.ReLU(), nn.Linear(32, 1))

    order = rng.permutation(len(source.target))
    return Task(*images(order[:1100], 4000), *images(order[1100:], 20_000), module, 20)


class Segmenter(nn.Module):
    """A U-Net of two scales."""

    def __init__(self) -> None:
        super().__init__()
        self.first = convolution(1, 8)
        halved = convolution(8, 16, stride=2), convolution(16, 16), convolution(16, 8)
        self.context = nn.Sequential(*halved, nn.Upsample(scale_factor=2))
        self.last = nn.Sequential(convolution(16, 8), nn.Conv2d(8, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        """Return a logit for each pixel."""
        detail = self.first(images)
        return self.last(torch.cat([detail, self.context(detail)], 1))


def cracks(data: Path, seed: int) -> Task:
    """Tiles of 40 x 40 pixels of road, of which 2% lie in a crack."""
    file = np.load(data / "deep" / "cracks.npz")
    images, masks = file["images"].astype("f4"), file["masks"].astype(int)
    images = (images - images.mean((1, 2), keepdims=True)) / images.std((1, 2), keepdims=True)
    order = np.random.default_rng(seed).permutation(len(images))
    parts = [
        torch.as_tensor(whole[rows]).unfold(1, 40, 40).unfold(2, 40, 40).reshape(-1, 1, 40, 40)
        for rows in np.split(order, [int(0.6 * len(order))])
        for whole in (images, masks)
    ]
    return Task(*(part.numpy() for part in parts), Segmenter, 5, batch_size=16)


class TokenTagger(nn.Module):
    """Two convolutions over the summed embeddings of each token's features."""

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.table = nn.Embedding(n_features, 48, padding_idx=0)
        nn.init.normal_(self.table.weight, std=0.1)
        first = nn.Dropout(0.4), nn.Conv1d(48, 64, 3, padding=1), nn.ReLU()
        self.layers = nn.Sequential(*first, nn.Dropout(0.3), nn.Conv1d(64, 1, 3, padding=1))

    def forward(self, features: Tensor) -> Tensor:
        """Return a logit for each token."""
        return self.layers(self.table(features).sum(2).transpose(1, 2)).squeeze(1)


def token_features(word: str) -> list[tuple[str, str]]:
    """Return a word, the kinds of its first characters, and its ending."""
    kinds = {"A": str.isupper, "a": str.isalpha, "0": str.isdigit}
    shape = "".join(next((k for k, test in kinds.items() if test(c)), c) for c in word[:3])
    return [("word", word.lower()), ("shape", shape), ("ending", word[-3:].lower())]


def entities(data: Path, seed: int) -> Task:
    """Find the 5% of the tokens of short posts that lie in a named entity."""
    posts = []
    for part in ("train", "valid", "test"):
        text = gzip.decompress((data / "deep" / f"wnut17.{part}.conll.gz").read_bytes()).decode()
        blocks = text.replace("\r", "").replace("\t\n", "\n").strip().split("\n\n")
        posts += [[line.split("\t") for line in block.splitlines()[:40]] for block in blocks]
    posts = [posts[i] for i in np.random.default_rng(seed).permutation(len(posts))]
    counts = Counter(f for post in posts[:3500] for word, _ in post for f in token_features(word))
    code = {feature: i for i, feature in enumerate((f for f in counts if counts[f] >= 3), 2)}
    X, y = np.zeros((len(posts), 40, 3), int), np.full((len(posts), 40), PADDING)
    for i, post in enumerate(posts):
        for j, (word, tag) in enumerate(post):
            X[i, j], y[i, j] = [code.get(f, 1) for f in token_features(word)], tag != "O"
    module = partial(TokenTagger, len(code) + 2)
    return Task(X[:3500], y[:3500], X[3500:], y[3500:], module, 8, batch_size=32)


def tags(data: Path, seed: int) -> Task:
    """Give papers the 159 tags of bibtex."""
    paths = (data / "multilabel" / f"bibtex.{part}.txt.gz" for part in ("train", "test"))
    X, Y, X_test, Y_test = (m.toarray().astype("f4") for path in paths for m in load_xmc_file(path))
    rows = np.random.default_rng(seed).permutation(len(X))

    def module() -> nn.Module:
        hidden = nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Dropout(0.4)
        return nn.Sequential(*hidden, nn.Linear(128, Y.shape[1]))

    return Task(X[rows], Y[rows], X_test, Y_test, module, 15, n_labels=Y.shape[1])


TASKS = {each.__name__: each for each in (shirts, digits, cracks, entities, tags, long_tail, coats)}
