import copy
import json
import re
import sys
import tomllib
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from harness import HarnessError, load_matrix
from harness.matrix.config.schema import MATRIX, json_schema
from harness.matrix.config.schema_types import ListSchema, TableSchema
from harness.model.matrix import DEFAULTS
from support import FIXTURES, ROOT, harness, write

EDITOR = Draft7Validator(json_schema())
PYTHON = Path(sys.executable)
EVERYTHING = tomllib.loads((ROOT / "tests/matrix/everything.toml").read_text("utf-8"))
EVERYTHING["project"] |= {
    "source": str(FIXTURES / "calc"),
    "root": str(FIXTURES),
    # Spelt otherwise than the default, so that the key shows.
    "python": str(PYTHON.parent / ".." / PYTHON.parent.name / PYTHON.name),
}


def keys(shape, value, place=()):
    """Each key of the value, as a path, with the table that it is in."""
    if isinstance(shape, ListSchema) and isinstance(value, list):
        for number, item in enumerate(value):
            yield from keys(shape.item, item, (*place, number))
    elif isinstance(shape, TableSchema):
        for name, inner in value.items():
            yield (*place, name), shape
            yield from keys(shape.keys.get(name, shape.others), inner, (*place, name))


KEYS = dict(keys(MATRIX, EVERYTHING))


def changed(place, value):
    """None removes the key."""
    document = copy.deepcopy(EVERYTHING)
    table = reduce(getitem, place[:-1], document)
    table[place[-1]] = value
    if value is None:
        del table[place[-1]]
    return document


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def loaded(document, directory):
    """None if it is refused."""
    text = "\n".join(f"{key} = {toml(value)}" for key, value in document.items())
    try:
        return replace(load_matrix(write(directory / "matrix.toml", text)), content="")
    except HarnessError:
        return None


def test_the_command_prints_a_valid_schema_that_describes_every_key():
    undescribed = []

    def look(table):
        undescribed.extend(
            k for k, v in table.get("properties", {}).items() if "description" not in v
        )
        return table

    printed = json.loads(harness("schema").stdout, object_hook=look)
    Draft7Validator.check_schema(printed)
    assert printed == json_schema()
    assert printed["properties"]["axes"]["properties"].keys() == DEFAULTS.keys()
    assert not undescribed


def test_it_accepts_the_bundled_matrices_and_the_first_example_of_the_manual():
    texts = [file.read_text("utf-8") for file in (ROOT / "matrices").glob("*.toml")]
    texts.append(
        re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/matrix.md").read_text("utf-8"))[0]
    )
    assert len(texts) > 2
    for document in (EVERYTHING, *map(tomllib.loads, texts)):
        EDITOR.validate(document)


def test_the_loader_reads_every_key_that_the_schema_offers(tmp_path):
    offered = {(t.about, name) for t in KEYS.values() if not t.others for name in t.keys}
    unused = offered - {(table.about, place[-1]) for place, table in KEYS.items()}
    assert not unused
    whole = loaded(EVERYTHING, tmp_path)
    assert whole
    idle = [place for place in KEYS if loaded(changed(place, None), tmp_path) == whole]
    assert idle == [("format",)]


def test_both_refuse_an_unknown_key_in_any_table(tmp_path):
    tables = {place[:-1] for place, table in KEYS.items() if not table.others}
    assert len(tables) > 10
    for place in tables:
        document = changed((*place, "novelty"), "x")
        assert (EDITOR.is_valid(document), loaded(document, tmp_path)) == (False, None), place


def test_both_refuse_a_wrong_shape_under_any_key(tmp_path):
    for place in KEYS:
        is_table = isinstance(reduce(getitem, place, EVERYTHING), dict)
        document = changed(place, "x" if is_table else [["x"]])
        assert (EDITOR.is_valid(document), loaded(document, tmp_path)) == (False, None), place


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("format",), 2),
        (("project", "source"), None),
        (("project", "source"), 3),
        (("project", "force_std"), "yes"),
        (("axes", "std"), True),
        (("axes", "compiler"), [13]),
        (("exclude", 0, "when"), None),
        (("include", 0, "cell", "std"), [17, 20]),
        (("tests", 0, "gpus"), "two"),
        (("tests", 0, "gpus"), -1),
        (("tests", 0, "timeout"), 0),
        (("tests", 0, "processes_per_gpu"), 0),
    ],
)
def test_both_refuse_a_wrong_type(tmp_path, place, value):
    document = changed(place, value)
    assert (EDITOR.is_valid(document), loaded(document, tmp_path)) == (False, None)
