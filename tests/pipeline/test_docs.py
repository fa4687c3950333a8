import dataclasses
import re
import shutil
from pathlib import Path

from stream_lv.core.messages import Evidence
from stream_lv.pipeline.config import load_config

DOCS = Path(__file__).parents[2] / "docs"


def find_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_examples_run(loop_path, tmp_path, monkeypatch):
    shutil.copy(loop_path, tmp_path / "loop.seq.nrrd")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    exec("\n".join(find_blocks("python-api.md", "python")), names := {})
    assert names["summary"]["frames"] == 10
    assert all((tmp_path / name).exists() for name in ("hurst.png", "result/report.html", "live/frames.csv"))


def test_the_example_configuration_loads(tmp_path):
    (path := tmp_path / "mine.toml").write_text(find_blocks("configuration.md", "toml")[0], encoding="utf-8")
    assert load_config(path).nodes["denoise"].settings.method == "median3d"


def test_the_documented_settings_exist():
    tables, text = load_config().describe(), (DOCS / "configuration.md").read_text(encoding="utf-8")
    named = re.findall(rf"`({'|'.join(tables)})\.(\w+)", text)
    assert named and [f"{node}.{key}" for node, key in named if key not in tables[node]] == []


def test_the_filter_recipe_leaves_no_stage_out(tmp_path):
    recipe = find_blocks("writing-a-node.md", "toml")[-1].replace(
        "[my-filter]", '[my-filter]\ntype = "denoise"'
    )
    (path := tmp_path / "mine.toml").write_text(recipe, encoding="utf-8")
    assert {"denoise", "my-filter"} <= set(load_config(path, ["denoise.enabled=true"]).upstream("hurst"))


def test_every_field_of_the_evidence_is_documented():
    text = (DOCS / "writing-a-node.md").read_text(encoding="utf-8").partition("| Field of `Evidence`")[2]
    assert [field.name for field in dataclasses.fields(Evidence) if f"`{field.name}`" not in text] == []
