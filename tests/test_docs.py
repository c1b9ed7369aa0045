"""Every snippet of the docs runs: page by page, in order, in an empty folder."""

import re

import pytest

from tests.support import DATA, ROOT, finish, python, start

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# scripts/check_install.sh runs these, since they need a package index or would start this suite again.
_SET_UP = re.compile(r'python3 -m venv \S+|\. \S+/activate|pip install "[^"]*"|python -m pytest')


@pytest.mark.parametrize(
    "page", [page for page in PAGES if _BLOCK.search(page.read_text())], ids=lambda p: p.name
)
def test_the_snippets_run(page, tmp_path):
    blocks = _BLOCK.findall(page.read_text())
    lacking = [i for i, (_, code) in enumerate(blocks) if "MPICPAB_DATA" in code and not DATA.is_dir()]
    steps = [
        f"subprocess.run(['bash', '-euc', {_SET_UP.sub('true', code)!r}], check=True)"
        if kind == "sh"
        else code
        for kind, code in blocks[: min(lacking, default=None)]
    ]
    (tmp_path / "page.py").write_text("\n".join(["import subprocess", *steps]))
    done = finish(start(python("-W", "error::RuntimeWarning", "page.py"), cwd=tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    if lacking:
        pytest.skip("the rest of the page needs the real data sets; set MPICPAB_DATA to their folder")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
