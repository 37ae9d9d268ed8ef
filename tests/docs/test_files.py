"""The manual's examples of files go through their real readers."""

import configparser
import json
import re
import shutil
import tomllib
import typing

import jsonschema
import msgspec
import pytest
import yaml

import harness
from harness.archive.manifest import ArchiveManifest
from harness.cluster.settings import read_cluster_settings
from harness.commands.doctor import DoctorReport
from harness.model.changes import RunChanges
from harness.model.comparison import ComparisonOutput
from harness.model.events import Event
from harness.model.findings import TriageResult
from harness.model.results import FORMAT, Run
from harness.results.journal import read_run
from harness.toolchains.install import lockfile
from manual import examples
from support import ROOT, write

CHECKED = {"toml", "json", "jsonl", "ini", "yaml", "sh", "python", "cpp", "cuda", "cmake"}


def toml_examples(kind):
    def kind_of(keys):
        return "lock" if "bundle" in keys else "cluster" if {"scheduler", "slurm"} & keys else None

    found = examples("toml")
    return [each for each in found if (kind_of({*tomllib.loads(each.text)}) or "matrix") == kind]


def with_checksums(text):
    return text.replace('sha256 = "..."', f'sha256 = "{"0" * 64}"')


def test_no_example_is_of_a_kind_that_nothing_checks():
    assert [str(each) for each in examples() if each.language not in {*CHECKED, "text"}] == []


@pytest.mark.parametrize("example", toml_examples("matrix"), ids=str)
def test_a_matrix_loads_and_plans(example, reader):
    project = reader.begin(with_gtest=True).add_what_matrices_name().project
    file = write(project / "matrices/default.toml", with_checksums(example.text))
    plan = harness.plan(harness.load_matrix(file, source=project), offline=True)
    assert plan.errors == ()
    assert {cell.status for cell in plan.cells} & {"ready", "unavailable"}


@pytest.mark.parametrize("example", toml_examples("lock"), ids=str)
def test_a_lock_file_is_read(example, tmp_path):
    write(tmp_path / "default.lock", with_checksums(example.text))
    assert len(lockfile.read_lock_file(tmp_path / "default.toml")) == example.text.count(
        "[[bundle]]"
    )


@pytest.mark.parametrize("example", toml_examples("cluster"), ids=str)
def test_a_cluster_file_is_read(example, tmp_path):
    for name in tomllib.loads(example.text).get("tls", {}).values():
        write(tmp_path / name, "")
    settings = read_cluster_settings(str(write(tmp_path / "cluster.toml", example.text)))
    assert settings.scheduler or settings.slurm


def complaints(document, record):
    """An example may leave fields out, but may not invent one or give it another type."""
    schema = msgspec.json.schema(record, schema_hook=lambda path: {"type": "string"})
    for each in schema["$defs"].values():
        each |= {"required": [], "additionalProperties": False}
    return [
        error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(document)
    ]


@pytest.mark.parametrize("example", examples("json"), ids=str)
def test_json_has_the_fields_of_a_real_record(example):
    document = json.loads(example.text)
    assert document.pop("format") == FORMAT
    records = (Run, TriageResult, ComparisonOutput, RunChanges, DoctorReport, ArchiveManifest)
    assert min((complaints(document, record) for record in records), key=len) == []


def test_device_code_is_quoted_from_a_project_that_the_tests_build():
    built = "".join(file.read_text("utf-8") for file in ROOT.glob("tests/fixtures/*/*.cu"))
    assert [str(each) for each in examples("cuda") if each.text not in built] == []


def test_journals_are_read_as_runs(tmp_path):
    for example in examples("jsonl"):
        write(tmp_path / "journal.jsonl", example.text)
        assert read_run(tmp_path).exit_code == 0, example


def test_the_formats_list_every_event_with_its_fields():
    rows = (ROOT / "docs/formats.md").read_text("utf-8").splitlines()
    for event in typing.get_args(Event):
        (row,) = [row for row in rows if row.startswith(f"| `{event.__struct_config__.tag}` |")]
        listed = re.findall(r"`(\w+)`", row.split("|")[2])
        assert {*listed} == {*event.__struct_encode_fields__} - {"at"}, event.__name__


@pytest.mark.parametrize("example", examples("ini"), ids=str)
def test_tox_takes_its_settings(example, reader):
    project = reader.begin(backends=["cpu", "cuda-sm90"]).project
    settings = configparser.ConfigParser()
    settings.read(write(project / "tox.ini", example.text))
    if directory := settings.get("tox", "harness_matrices", fallback=None):
        shutil.move(project / "matrices", project / directory)
        for file in (project / directory).iterdir():
            write(file, file.read_text().replace('".."', json.dumps(str(project))))
    assert "build-cpu " in reader.shell("tox list")


def test_yaml_is_well_formed():
    for example in examples("yaml"):
        assert isinstance(yaml.safe_load(example.text), dict | list), example
