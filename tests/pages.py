"""Running the code in a page of the manual.

Run this file on pages, to write their outputs and pictures into the manual.
"""

import io
import re
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from shutil import copy
from types import ModuleType

# A block, and the output shown below it. "py" in place of "python" marks a sketch.
BLOCK = re.compile(r"^```python\n((?s:.*?))^```\n(?:\n```output\n((?s:.*?))^```\n)?", re.MULTILINE)


def outputs(text):
    """Return what each block prints."""
    module, printed = ModuleType("page"), []
    for code, _ in BLOCK.findall(text):
        with redirect_stdout(io.StringIO()) as stream:
            exec(code, vars(module))
        printed.append(
            re.sub(r"no display found.*\n| +$", "", stream.getvalue(), flags=re.MULTILINE)
        )
    return printed


def refresh(page):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        printed = iter(outputs(text := page.read_text("utf-8")))
        for picture in Path().glob("*.png"):
            copy(picture, Path(__file__).parents[1] / "docs" / "images")

    def block(match):
        output = next(printed)
        is_shown = output and "\x1b" not in output  # skorch's log is coloured
        return f"```python\n{match[1]}```\n" + (f"\n```output\n{output}```\n" if is_shown else "")

    page.write_text(BLOCK.sub(block, text), "utf-8", newline="\n")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())
