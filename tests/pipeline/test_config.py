import pytest

from stream_lv.errors import InputError
from stream_lv.pipeline.config import BUILTIN_CONFIG_DIRECTORY, load_config

TEXT = 'extends = "default"\n# café\n[hurst]\nwindow = 5\n'


@pytest.mark.parametrize("name", [path.stem for path in BUILTIN_CONFIG_DIRECTORY.glob("*.toml")])
def test_every_shipped_graph_loads_and_loads_again_from_its_description(name):
    graph = load_config(name)
    assert load_config(graph.describe()).edges == graph.edges


@pytest.mark.parametrize("content", [TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_file_loads_as_editors_save_it(tmp_path, content):
    (path := tmp_path / "réglages 1.toml").write_bytes(content)
    assert load_config(path).describe() == load_config("default", ["hurst.window = 5"]).describe()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("utf-16"), "not UTF-8"),
        (TEXT.replace('"', "“").encode(), "line 1.*straight quotes"),
        (b"[hurst]\nwindow = 5", 'extends = "default"'),
        (b'extends = "default"\nwindow = 5', "unknown key 'window'"),
        (b'extends = "mine.toml"', "extends itself"),
        (b'extends = "defualt"', "shipped graphs: default"),
        (b"a = " + b"[" * 5000 + b"]" * 5000, "nested more than 32"),
        (b'extends = "default"\n[hurst' + b".a" * 900 + b"]", "is nested more than 32"),
        (b"format = 2", "format 2"),
        (b"#" * 2_000_000, "not a configuration"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_cause(tmp_path, content, message):
    (path := tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_config(path)


def test_a_file_extends_another_beside_it_and_a_new_type_drops_the_old_settings(tmp_path):
    (tmp_path / "base.toml").write_text(TEXT + "[locate]\ncheck_every_s = 9\n", encoding="utf-8")
    (tmp_path / "top.toml").write_text('extends = "base.toml"\n[locate]\ntype = "paper-start"\n')
    graph = load_config(tmp_path / "top.toml", {"locate.inputs.feedback.lag": 3})
    assert graph.nodes["hurst"].settings.window == 5
    assert graph.describe()["locate"].get("check_every_s") != 9
    assert [(edge.source, edge.lag) for edge in graph.inputs("locate")] == [("source", 0), ("mesh", 3)]


@pytest.mark.parametrize("override", ["window=5", "hurst.window"])
def test_an_override_needs_a_node_a_key_and_a_value(override):
    with pytest.raises(InputError, match=r"NODE\.KEY"):
        load_config("default", [override])


@pytest.mark.parametrize(
    "override", ["hurst.window=" + "[" * 5000, "hurst" + ".a" * 5000 + "=1"], ids=["value", "key"]
)
def test_a_deeply_nested_override_is_rejected(override):
    with pytest.raises(InputError, match="nested more than 32"):
        load_config("default", [override])
