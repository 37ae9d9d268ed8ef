"""Every key of a matrix file. The loader checks files against this, and so do editors."""

from collections.abc import Mapping

from harness.backends import BACKEND_AXES, BACKENDS
from harness.backends.cuda import CUDA_COMPONENTS
from harness.matrix.ci_runners import SYSTEMS
from harness.matrix.config import normalize
from harness.matrix.config.schema_types import (
    BooleanSchema,
    Json,
    ListSchema,
    ScalarSchema,
    SchemaType,
    TableSchema,
)

FORMAT = 1

_TEXT = {"type": "string"}
_NUMBER_OR_TEXT = {"type": ["string", "number"]}
_ANY = {"type": ["string", "number", "boolean"]}
_COUNT = {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+$"}
_SECONDS = {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": "^[0-9.eE+_-]+$"}
_SETTING = ListSchema("", ScalarSchema(kind=_ANY))
_ARGUMENT = ScalarSchema(kind=_NUMBER_OR_TEXT)

_AXES = {
    "compiler": ScalarSchema(
        "A family with or without a version, a path, or a name from [compilers].",
        examples=("host", "gcc", "gcc14", "clang", "clang19", "msvc", "mingw", "icx"),
    ),
    "std": ScalarSchema(
        "The C++ standard. max is the compiler's highest. Left out, it is the project's own.",
        {"type": ["integer", "string"]},
        (*normalize.STANDARDS, "max"),
    ),
    "backend": ScalarSchema(
        "What the code runs on, with its GPU architectures.",
        _NUMBER_OR_TEXT,
        tuple(example for backend in BACKENDS.values() for example in backend.examples),
    ),
    "config": ScalarSchema(
        "CMake's build type. If none is named, Release with assert() on.",
        examples=normalize.CONFIGS,
    ),
    "sanitizer": ScalarSchema(
        "A sanitizer, or several joined with +.",
        examples=("none", "address", "undefined", "thread", "leak", "address+undefined"),
    ),
    "stdlib": ScalarSchema(
        "The C++ library. libc++ is for clang.", examples=("libstdc++", "libc++")
    ),
    **{
        name: ScalarSchema(
            axis.description, _NUMBER_OR_TEXT if axis.is_sdk_version else _TEXT, axis.examples
        )
        for name, axis in BACKEND_AXES.items()
    },
}
_OWN_AXIS = ScalarSchema("An axis of your own, which rules give a meaning.", _ANY)


def _lists(about: str, words: Mapping[str, ScalarSchema]) -> TableSchema:
    keys = {name: ListSchema(word.about, word) for name, word in words.items()}
    return TableSchema(about, keys, others=ListSchema(_OWN_AXIS.about, _OWN_AXIS))


def _rules(about: str, keys: Mapping[str, SchemaType], *required: str) -> ListSchema:
    return ListSchema(about, TableSchema(about, keys, required))


_SELECTS = "Every key has to match: a value, a glob, a version specifier, or a list of those."
_WHEN = _lists(f"The cells that this applies to. {_SELECTS}", _AXES)
_DEFINES = TableSchema("CMake defines. true is ON, and a list is joined with ;", others=_SETTING)
_ENV = TableSchema("Environment variables.", others=_SETTING)
_PRESET = ScalarSchema("A CMake configure preset to start from.")

_PROJECT: Mapping[str, SchemaType] = {
    "source": ScalarSchema("The directory with the top CMakeLists.txt, relative to this file."),
    "defines": _DEFINES,
    "targets": ListSchema("What to build instead of all and the tests that it leaves out."),
    "preset": _PRESET,
    "architectures": ListSchema(
        "The GPU architectures that the project supports, to which cells are narrowed.", _ARGUMENT
    ),
    "std_variable": ScalarSchema("The project's own variable for the C++ standard."),
    "force_std": BooleanSchema(
        "Gives every target the cell's standard, whatever the project says."
    ),
    "python": ScalarSchema(
        "The interpreter for CMake and for pytest suites: a name on PATH, or a path."
    ),
    "cuda_components": ListSchema(
        "Libraries to install if the toolkit lacks them.", ScalarSchema(examples=CUDA_COMPONENTS)
    ),
    "root": ScalarSchema("A directory above source, which each cell's copy then holds whole."),
    "in_place": BooleanSchema("Builds from source itself, and not from a copy."),
}
_OPTIONS: Mapping[str, SchemaType] = {
    "warnings_as_errors": BooleanSchema("Makes errors of the project's warnings."),
    "lto": BooleanSchema("Link-time optimisation."),
    "openmp": BooleanSchema("OpenMP."),
    "fast_math": BooleanSchema("Floating-point arithmetic that need not keep to IEEE 754."),
    "vector_isa": ScalarSchema(
        "The vector instructions to use.", examples=(*normalize.VECTOR_ISAS, "none")
    ),
}
_OVERRIDE: Mapping[str, SchemaType] = {
    "when": _WHEN,
    "defines": _DEFINES,
    "env": _ENV,
    "flags": ListSchema("Flags for the C++ compiler. Those of several rules add up.", _ARGUMENT),
    "options": TableSchema("What each compiler family spells in its own way.", _OPTIONS),
    "preset": _PRESET,
}
_NOT_THE_PROJECTS = dict.fromkeys(_OVERRIDE, "[[override]]") | dict.fromkeys(_AXES, "[axes]")
_CASES = {
    "binary": ScalarSchema("A test program's target, or a CTest test's name."),
    "case": ScalarSchema("A test in a binary, as Suite.Name."),
}
_TESTS: Mapping[str, SchemaType] = {
    "when": _lists(f"The cases that this applies to. {_SELECTS}", _AXES | _CASES),
    "gpus": ScalarSchema("How many GPUs each process gets. By default, 1 in a GPU cell.", _COUNT),
    "processes_per_gpu": ScalarSchema(
        "How many processes may share a GPU.", _COUNT | {"minimum": 1}
    ),
    "launcher": ListSchema("A command in front of the binary, such as mpirun -n 2.", _ARGUMENT),
    "timeout": ScalarSchema("Seconds per case.", _SECONDS),
    "env": _ENV,
    "serial": BooleanSchema("Runs in one process, with no other test beside it."),
    "split": BooleanSchema(
        "false: only as the project runs it. true: split, whatever earlier runs found."
    ),
    "known_failure": ScalarSchema(
        "A reason, or true. A failure is then expected, and a pass fails the cell.",
        {"type": ["string", "boolean"]},
    ),
    "allow_flaky": BooleanSchema(
        "true: no flaky case fails the cell. false: even an excused one does."
    ),
    "run": BooleanSchema("true runs a binary that CTest leaves out."),
}
_PYTEST: Mapping[str, SchemaType] = {
    "when": _WHEN,
    "path": ListSchema("Files or directories, within the source."),
    "args": ListSchema("Further arguments of pytest.", _ARGUMENT),
    "name": ScalarSchema("Its name as a binary, in rules and results. By default, pytest."),
    "pythonpath": ListSchema("Directories within the build tree to put on PYTHONPATH."),
}
_RUNNER: Mapping[str, SchemaType] = {
    "when": _WHEN,
    "system": ScalarSchema("The runner's operating system.", examples=SYSTEMS),
    "labels": ListSchema("GitHub's runs-on, or GitLab's tags."),
    "image": ScalarSchema("A container image."),
    "build_only": BooleanSchema("Runs no tests. By default, true for a GPU cell without labels."),
}
_ARCHIVE = {
    "url": ScalarSchema("A URL, or a path relative to this file."),
    "sha256": ScalarSchema("The 64 digits that sha256sum prints."),
    "cuda": ScalarSchema(
        "The CUDA version that it was built for. Left out, none.", _NUMBER_OR_TEXT
    ),
}
_DEPENDENCY: Mapping[str, SchemaType] = {
    "when": _WHEN,
    "prefix": ScalarSchema("The directory where it is installed already, relative to this file."),
    "prefix_env": ScalarSchema(
        "An environment variable with a prefix, which wins where it is set."
    ),
    "git": ScalarSchema("The URL or the path of a repository to build it from."),
    "commit": ScalarSchema("A whole commit id."),
    "subdirectory": ScalarSchema("The repository's directory with the CMakeLists.txt."),
    "defines": _DEFINES,
    "archives": _rules("Prebuilt tar or zip files.", _ARCHIVE, "url", "sha256"),
    "conda": ListSchema("conda-forge specs."),
    "python": ScalarSchema("A package of the project's interpreter, by the name that imports it."),
    "variable": ScalarSchema("A define that is to hold the prefix."),
}
_FLOOR = ScalarSchema("A family under another of its names, such as g++.", _NUMBER_OR_TEXT)
_FLOORS = {
    family: ScalarSchema(f"The oldest {family} that a cell may use.", _NUMBER_OR_TEXT)
    for family in normalize.FAMILIES.values()
}
_EXCLUDE: Mapping[str, SchemaType] = {
    "when": _WHEN,
    "reason": ScalarSchema("Why, for the plan and reports."),
}
_CELL = TableSchema(
    "One value for each axis. The others are at their defaults.", _AXES, others=_OWN_AXIS
)

MATRIX = TableSchema(
    "A C++ project, and the compilers, standards and backends to build and test it with.",
    {
        "format": ScalarSchema(
            "The version of this file's format.", {"enum": [FORMAT, str(FORMAT)]}
        ),
        "project": TableSchema(
            "What to build.", _PROJECT, ("source",), elsewhere=_NOT_THE_PROJECTS
        ),
        "axes": _lists("There is a cell for each combination of these values.", _AXES),
        "compilers": TableSchema(
            "Names for compilers.", others=ScalarSchema("A path, or a program on PATH.")
        ),
        "minimum": TableSchema(
            "The oldest version of each compiler family.", _FLOORS, others=_FLOOR
        ),
        "exclude": _rules("Leaves cells out.", _EXCLUDE, "when"),
        "include": _rules("A further cell, which excludes spare.", {"cell": _CELL}, "cell"),
        "override": _rules("Settings for some cells. Later rules win.", _OVERRIDE),
        "tests": _rules("How some tests are run. Later rules win.", _TESTS),
        "pytest": _rules("A pytest suite to run against each cell's build.", _PYTEST, "path"),
        "runner": _rules("Where an exported CI workflow runs some cells.", _RUNNER),
        "dependencies": TableSchema(
            "Prefixes for CMAKE_PREFIX_PATH, by name.",
            others=TableSchema(
                "Where it comes from: prefix, git, archives, conda or python.", _DEPENDENCY
            ),
        ),
    },
    ("project",),
)


def json_schema() -> Json:
    # Draft 7 is the newest that every editor knows.
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A matrix file"}
    return {**head, **MATRIX.as_json()}
