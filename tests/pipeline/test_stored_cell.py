"""A manifest keeps its keys, and carries all of a built cell."""

import json
import tarfile

import msgspec

from harness.archive.extract import read_manifest
from harness.pipeline.built_cell import BuiltCell, encode_record, load_built_cell
from harness.pipeline.stored_cell import StoredBuiltCell
from support import FIXTURES

ARCHIVE = FIXTURES / "format1/cells.tar.gz"


def paths_in(value, path=()):
    """Yield each leaf of a JSON value, with the keys that lead to it."""
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_in(item, (*path, key))
    else:
        yield path, json.dumps(value)


def fields_in(kind, path=""):
    """Yield the name of each field of a type, with those of the records within it."""
    if isinstance(kind, msgspec.inspect.StructType | msgspec.inspect.DataclassType):
        for field in kind.fields:
            yield (name := f"{path}.{field.name}")
            yield from fields_in(field.type, name)
    for name in ("item_type", "value_type"):
        yield from fields_in(getattr(kind, name), path) if hasattr(kind, name) else ()


def test_a_released_manifest_is_written_again_with_all_of_its_keys():
    with tarfile.open(ARCHIVE) as archive:
        released = {*paths_in(json.load(archive.extractfile("manifest.json")))}
    assert len(released) > 100
    assert released <= {*paths_in(json.loads(encode_record(read_manifest(ARCHIVE))))}


def test_no_field_of_a_built_cell_is_left_behind():
    own, stored = (
        {*fields_in(msgspec.inspect.type_info(each))} for each in (BuiltCell, StoredBuiltCell)
    )
    assert {name for name in own if ".units." not in name} == stored
    assert ".rules.when.pattern" in stored


def test_a_cells_directory_has_the_record_under_the_same_keys(tmp_path):
    build = next(cell.build for cell in read_manifest(ARCHIVE).cells if cell.build)
    (tmp_path / ".harness-kit").write_bytes(encode_record(build.stored))
    assert b'"folders"' in encode_record(build.stored)
    assert load_built_cell(tmp_path).project.directories == build.stored.project.directories != ()
