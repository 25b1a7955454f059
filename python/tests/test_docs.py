"""Every Python example in the docs runs."""

from __future__ import annotations

import re
from pathlib import Path

import pytest

from support import ROOT, run_program

EXAMPLES = {
    f"{page.name} {number}": code
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES.keys())
def test_an_example_runs(code: str, tmp_path: Path) -> None:
    (tmp_path / "example.py").write_text(code)
    done = run_program(
        f"import runpy; runpy.run_path({str(tmp_path / 'example.py')!r}, run_name='__main__')"
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout
