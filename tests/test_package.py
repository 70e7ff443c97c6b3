import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_import_loads_nothing_heavy():
    code = "import sys, svcr_stats, r_bridge; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numba", "lifelines", "matplotlib", "rpy2", "sklearn"}


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if blocks(page, "python")]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    def steady(text):
        return re.sub(r"gap [-+.\de]+", "gap", text)

    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert len(names) > 1
    printed = steady(capsys.readouterr().out)
    for shown in blocks(page, "text"):
        assert steady(shown) in printed
