"""Every Python example in the README and the manual runs. A page's examples share their names."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


def as_script(text):
    """The examples, each line where it is on the page, so that a traceback gives its number."""
    lines = [""] * (text.count("\n") + 1)
    for fence in FENCE.finditer(text):
        first = text.count("\n", 0, fence.start(2))
        for number, line in enumerate(fence[2].splitlines(), first):
            lines[number] = line.removeprefix(fence[1])
    return "\n".join(lines)


def run(text, folder):
    """In a process of its own, as an example may change JAX's settings or write files."""
    (folder / "page.py").write_text(as_script(text), "utf-8")
    command = [sys.executable, "page.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in MANUAL if FENCE.search(page.read_text("utf-8"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("MPLBACKEND", "agg")
    done = run(page.read_text("utf-8"), tmp_path)
    assert done.returncode == 0, done.stderr


def test_no_example_escapes_for_want_of_a_language():
    for page in MANUAL:
        openings = re.findall(r"^ *```(.*)", page.read_text("utf-8"), re.MULTILINE)[::2]
        assert set(openings) <= {"python", "r", "sh", "text"}, page.name


def test_a_broken_example_fails_at_its_line_of_the_page(tmp_path):
    text = "```python\na = 0\n```\n```text\nprose\n```\n- Item\n  ```python\n  1 / a\n  ```\n"
    done = run(text, tmp_path)
    assert "line 9" in done.stderr
    assert "ZeroDivisionError" in done.stderr
    assert ROOT / "README.md" in PAGES
