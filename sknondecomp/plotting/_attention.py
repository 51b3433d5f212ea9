"""A picture of attention."""

from typing import Any, Self

from sknondecomp.plotting._base import Display


class AttentionDisplay(Display):
    """Texts whose words are shaded by their attention, the greatest of each text the darkest.

    Parameters
    ----------
    weights : list of list of (str, float)
        What `sknondecomp.text.attention_weights` returns.
    """

    def __init__(self, *, weights: list[list[tuple[str, float]]]) -> None:
        self.weights = weights

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, name: str | None = None, ax: Any = None
    ) -> Self:
        """Draw a few texts.

        Parameters
        ----------
        estimator : fitted Pipeline, or a search over one
            A TextEncoder, and then an estimator with `module=AttentionModule`.
        X : sequence of str
            The texts.
        name : str, default=None
            The title of the picture.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        AttentionDisplay
        """
        from sknondecomp.text import attention_weights  # The other displays need no torch.

        return cls(weights=attention_weights(estimator, X)).plot(ax, name=name)

    def _size(self) -> tuple[float, float]:
        lengths = (sum(len(word) + 2 for word, _ in words) for words in self.weights)
        return 8, 0.2 + 0.25 * sum(1.5 + length // 100 for length in lengths)

    def _draw(self, ax: Any) -> None:
        ax.set_axis_off()
        points = 72 / ax.figure.dpi
        width, line_height, top = ax.get_window_extent().width * points, 17, 0.0
        for words in self.weights:
            left, greatest = 0.0, max((weight for _, weight in words), default=1)
            for word, weight in words:
                shade = {"facecolor": (1, 0.55, 0, weight / greatest), "linewidth": 0, "pad": 1.5}
                text = ax.annotate(
                    word, (0, 1), (0, 0), "axes fraction", "offset points", bbox=shade, size=10
                )
                length = text.get_window_extent().width * points
                if left and left + length > width:
                    left, top = 0.0, top + line_height
                text.set(position=(left, -top - line_height), in_layout=False)
                left += length + 6
            top += 1.5 * line_height
