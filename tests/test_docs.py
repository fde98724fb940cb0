"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text, names = page.read_text(encoding="utf-8"), {}
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    pyplot.close("all")
    for arguments in re.findall(r"^(?:python3 run.py )?nearfit (\w+ examples/.*)$", text, re.MULTILINE):
        subprocess.run([sys.executable, "-m", "nearfit", *arguments.split()], check=True, capture_output=True)
    assert [
        link for link in re.findall(r"\]\(([^)#]+)", text) if "://" not in link and not (page.parent / link).exists()
    ] == []
