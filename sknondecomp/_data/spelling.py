"""Warnings for labels and tags that were misspelt, badly split or never split."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning

LIST_MARKS = "[]{}'\" \t\r\n\xa0"
SEPARATOR = re.compile(r"[,;|]|(?<=') +(?=')")  # NumPy prints an array without commas.
PRINTED_LIST = re.compile(r"\[.*\]|\{.*\}|set\(\)", re.DOTALL)


def review_classes(classes: np.ndarray) -> None:
    """Warn of one class that is written in two ways, and of lists of tags that are still text."""

    def plain(label: str) -> str:
        if len(label) == 1:  # "a" and "A" may be the letters.
            return label
        return unicodedata.normalize("NFKC", label).casefold().strip().rstrip(".")

    labels = [label for label in classes.tolist() if isinstance(label, str)]
    if example := _list_among(labels):
        fix = "ast.literal_eval" if PRINTED_LIST.fullmatch(example) else "str.split"
        warn(
            f"Labels such as {example!r} look like lists of tags that were saved as text, so each "
            f"combination counts as a class of its own. For tags, make each a list with {fix}. "
            "If the combinations are the classes, number them.",
            DataWarning,
        )
    elif twins := _twins(labels, plain):
        warn(
            f"The labels {twins[0]!a} and {twins[1]!a} count as two classes. If they mean the "
            "same class, spell them alike.",
            DataWarning,
        )


def review_tags(tags: np.ndarray) -> None:
    """Warn of tags that still have the spaces, quotes or brackets of the text that held them."""
    words = [tag for tag in tags.tolist() if isinstance(tag, str)]
    if twins := _twins(words, lambda tag: tag.strip(LIST_MARKS)):
        problem = f"The tags {twins[0]!a} and {twins[1]!a} count as two"
    elif "" in words:
        problem = "The empty text counts as a tag"
    else:
        return
    warn(
        f'{problem}, as happens when a text is split. Use [tag.strip() for tag in text.split(",") '
        "if tag.strip()], or ast.literal_eval for a text in brackets.",
        DataWarning,
    )


def _twins(texts: list[str], plain: Callable[[str], str]) -> tuple[str, str] | None:
    """Return two texts that have the same plain form."""
    seen: dict[str, str] = {}
    for text in texts:
        if (first := seen.setdefault(plain(text), text)) != text:
            return first, text
    return None


def _list_among(labels: list[str]) -> str | None:
    """Return a label that lists others, or one of several that are all printed lists."""
    parts = {label: {p.strip(LIST_MARKS) for p in SEPARATOR.split(label)} for label in labels}
    singles = {part for each in parts.values() if len(each) == 1 for part in each}
    # Intervals such as "[0, 10]" all have two parts, and no quotes.
    are_lists = all(map(PRINTED_LIST.fullmatch, labels)) and (
        bool(singles) or any("'" in label or '"' in label for label in labels)
    )
    several = (label for label, each in parts.items() if len(each) > 1)
    return next((label for label in several if are_lists or parts[label] <= singles), None)
