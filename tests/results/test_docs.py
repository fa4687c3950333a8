import re
from pathlib import Path

from stream_lv.results.records import COLUMNS
from stream_lv.results.stored import load

DOCS = Path(__file__).parents[2] / "docs"
PAGES = "".join((DOCS / page).read_text(encoding="utf-8") for page in ("measures.md", "results.md"))


def test_every_key_and_column_is_documented(write_result):
    assert [key for key in (*load(write_result()).summary, *COLUMNS) if f"`{key}`" not in PAGES] == []


def test_the_examples_run(write_result, tmp_path, monkeypatch):
    write_result(name="loop.dcm")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)), names := {})
    assert names["summary"].frames == len(names["frames"]) == 12
