"""Splitting text of any script into words, symbols and smileys."""

import functools
import re
import sys
import unicodedata

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han, which put no spaces between words.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_SMILEY = r"[:;=][-']?[()DPp](?!\w)"
# For ASCII text, this finds the same tokens far sooner.
_ASCII_TOKEN = re.compile(rf"{_SMILEY}|\w+(?:'\w+)*|\S")


@functools.cache
def _token_pattern() -> re.Pattern[str]:
    # `\w` leaves out combining marks, and would cut Hindi or Arabic words apart.
    characters = map(chr, range(min(sys.maxunicode, 0x1F000)))
    marks = "".join(c for c in characters if unicodedata.category(c)[0] == "M")
    letter = rf"(?:[^\W{_UNSPACED}][{marks}]*)"
    symbol = rf"\S[{marks}\U0001f3fb-\U0001f3ff]*"
    return re.compile(
        rf"{_SMILEY}|{letter}+(?:['\u200c\u200d]{letter}+)*"
        r"|[\U0001f1e6-\U0001f1ff]{2}"  # Two such letters make a flag.
        rf"|{symbol}(?:\u200d{symbol})*"
    )


def tokens(text: str) -> list[str]:
    """Return a text's tokens, in their own case."""
    plain = unicodedata.normalize("NFKC", text).replace("\u2019", "'")
    return (_ASCII_TOKEN if plain.isascii() else _token_pattern()).findall(plain)
