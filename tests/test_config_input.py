"""How the tools read config files and --cfg-options."""

import argparse

import pytest
from mmengine.config import Config, DictAction

from mmseg_cod.cli.launch import build_config_parser, load_config
from mmseg_cod.io.errors import CODError


def load_from_arguments(*arguments):
    return load_config(build_config_parser(None).parse_args(map(str, arguments)))


def parse_value(tmp_path, text):
    (tmp_path / "c.py").write_text("model = {}")
    return load_from_arguments(tmp_path / "c.py", "--cfg-options", f"key={text}").key


@pytest.mark.parametrize("file_with_bom", ["leaf.py", "bases/middle.py", "bases/root.py", "bases/extra.json"])
def test_config_with_bom_equals_config_without(tmp_path, file_with_bom):
    texts = {
        "leaf.py": "_base_ = 'bases/middle.py'\nmodel = dict(width={{_base_.width}}, depth=_base_.depth)",
        "bases/middle.py": f"_base_ = ['../bases/root.py', {str(tmp_path / 'bases/extra.json')!r}]\nname = 'é'",
        "bases/root.py": "width = 3\nmodel = dict(path='{{ fileDirname }}/{{ fileBasename }}')",
        "bases/extra.json": '{"_base_": "last.py", "depth": 4}',
        "bases/last.py": "height = 5",
    }
    (tmp_path / "bases").mkdir()
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8")
    expected = Config.fromfile(tmp_path / "leaf.py").to_dict()
    (tmp_path / file_with_bom).write_text(texts[file_with_bom], "utf-8-sig")
    assert load_from_arguments(tmp_path / "leaf.py").to_dict() == expected


def test_undecodable_base_is_named(tmp_path):
    (tmp_path / "leaf.py").write_text("_base_ = 'base.py'")
    (tmp_path / "base.py").write_text("model = {}", "utf-16")
    with pytest.raises(CODError, match=r"base\.py.*UTF-8"):
        load_from_arguments(tmp_path / "leaf.py")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[0001,0002]", ["0001", "0002"]),
        ("0001,0010", ["0001", "0010"]),
        ("[my cat.jpg, it's, 2024_01, a (1).png]", ["my cat.jpg", "it's", "2024_01", "a (1).png"]),
        ("['1.10', \"a, b\"]", ["1.10", "a, b"]),
        ("my data/set (1)", "my data/set (1)"),
    ],
)
def test_option_keeps_names(tmp_path, text, expected):
    assert parse_value(tmp_path, text) == expected


@pytest.mark.parametrize(
    "text",
    ["1e-4", "01", "None", "False", "", "[]", "(1,)", "a,b", "[(1, 2), [0, 0.5]]", "'[a,b]'", "[80_000,None,true,-1]"],
)
def test_other_options_parse_as_in_mmengine(tmp_path, text):
    DictAction([], "options")(None, reference := argparse.Namespace(), [f"key={text}"])
    assert repr(parse_value(tmp_path, text)) == repr(reference.options["key"])
