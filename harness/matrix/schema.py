"""Every key of a matrix file. The loader checks files against this, and so do editors."""

from collections.abc import Mapping

from harness.backends import BACKEND_AXES, BACKENDS
from harness.backends.cuda import CUDA_COMPONENTS
from harness.matrix import values
from harness.matrix.runners import SYSTEMS
from harness.matrix.shapes import Flag, Json, Many, Shape, Table, Word

FORMAT = 1

_TEXT = {"type": "string"}
_NUMBER_OR_TEXT = {"type": ["string", "number"]}
_ANY = {"type": ["string", "number", "boolean"]}
_COUNT = {"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+$"}
_SECONDS = {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": "^[0-9.eE+_-]+$"}
_SETTING = Many("", Word(kind=_ANY))
_ARGUMENT = Word(kind=_NUMBER_OR_TEXT)

_AXES = {
    "compiler": Word(
        "A family with or without a version, a path, or a name from [compilers].",
        examples=("host", "gcc", "gcc14", "clang", "clang19", "msvc", "mingw", "icx"),
    ),
    "std": Word(
        "The C++ standard. max is the compiler's highest. Left out, it is the project's own.",
        {"type": ["integer", "string"]},
        (*values.STANDARDS, "max"),
    ),
    "backend": Word(
        "What the code runs on, with its GPU architectures.",
        _NUMBER_OR_TEXT,
        tuple(example for backend in BACKENDS.values() for example in backend.examples),
    ),
    "config": Word(
        "CMake's build type. If none is named, Release with assert() on.", examples=values.CONFIGS
    ),
    "sanitizer": Word(
        "A sanitizer, or several joined with +.",
        examples=("none", "address", "undefined", "thread", "leak", "address+undefined"),
    ),
    "stdlib": Word("The C++ library. libc++ is for clang.", examples=("libstdc++", "libc++")),
    **{
        name: Word(
            axis.description, _NUMBER_OR_TEXT if axis.is_sdk_version else _TEXT, axis.examples
        )
        for name, axis in BACKEND_AXES.items()
    },
}
_OWN_AXIS = Word("An axis of your own, which rules give a meaning.", _ANY)


def _lists(about: str, words: Mapping[str, Word]) -> Table:
    keys = {name: Many(word.about, word) for name, word in words.items()}
    return Table(about, keys, others=Many(_OWN_AXIS.about, _OWN_AXIS))


def _rules(about: str, keys: Mapping[str, Shape], *required: str) -> Many:
    return Many(about, Table(about, keys, required))


_SELECTS = "Every key has to match: a value, a glob, a version specifier, or a list of those."
_WHEN = _lists(f"The cells that this applies to. {_SELECTS}", _AXES)
_DEFINES = Table("CMake defines. true is ON, and a list is joined with ;", others=_SETTING)
_ENV = Table("Environment variables.", others=_SETTING)
_PRESET = Word("A CMake configure preset to start from.")

_PROJECT: Mapping[str, Shape] = {
    "source": Word("The folder with the top CMakeLists.txt, relative to this file."),
    "defines": _DEFINES,
    "targets": Many("What to build instead of all and the tests that it leaves out."),
    "preset": _PRESET,
    "architectures": Many(
        "The GPU architectures that the project supports, to which cells are narrowed.", _ARGUMENT
    ),
    "std_variable": Word("The project's own variable for the C++ standard."),
    "force_std": Flag("Gives every target the cell's standard, whatever the project says."),
    "python": Word("The interpreter for CMake and for pytest suites: a name on PATH, or a path."),
    "cuda_components": Many(
        "Libraries to install if the toolkit lacks them.", Word(examples=CUDA_COMPONENTS)
    ),
    "root": Word("A folder above source, which each cell's copy then holds whole."),
    "in_place": Flag("Builds from source itself, and not from a copy."),
}
_OPTIONS: Mapping[str, Shape] = {
    "warnings_as_errors": Flag("Makes errors of the project's warnings."),
    "lto": Flag("Link-time optimisation."),
    "openmp": Flag("OpenMP."),
    "fast_math": Flag("Floating-point arithmetic that need not keep to IEEE 754."),
    "vector_isa": Word("The vector instructions to use.", examples=(*values.VECTOR_ISAS, "none")),
}
_OVERRIDE: Mapping[str, Shape] = {
    "when": _WHEN,
    "defines": _DEFINES,
    "env": _ENV,
    "flags": Many("Flags for the C++ compiler. Those of several rules add up.", _ARGUMENT),
    "options": Table("What each compiler family spells in its own way.", _OPTIONS),
    "preset": _PRESET,
}
_NOT_THE_PROJECTS = dict.fromkeys(_OVERRIDE, "[[override]]") | dict.fromkeys(_AXES, "[axes]")
_CASES = {
    "binary": Word("A test program's target, or a CTest test's name."),
    "case": Word("A test in a binary, as Suite.Name."),
}
_TESTS: Mapping[str, Shape] = {
    "when": _lists(f"The cases that this applies to. {_SELECTS}", _AXES | _CASES),
    "gpus": Word("How many GPUs each process gets. By default, 1 in a GPU cell.", _COUNT),
    "processes_per_gpu": Word("How many processes may share a GPU.", _COUNT | {"minimum": 1}),
    "launcher": Many("A command in front of the binary, such as mpirun -n 2.", _ARGUMENT),
    "timeout": Word("Seconds per case.", _SECONDS),
    "env": _ENV,
    "serial": Flag("Runs in one process, with no other test beside it."),
    "split": Flag("false: only as the project runs it. true: split, whatever earlier runs found."),
    "known_failure": Word(
        "A reason, or true. A failure is then expected, and a pass fails the cell.",
        {"type": ["string", "boolean"]},
    ),
    "allow_flaky": Flag("true: no flaky case fails the cell. false: even an excused one does."),
    "run": Flag("true runs a binary that CTest leaves out."),
}
_PYTEST: Mapping[str, Shape] = {
    "when": _WHEN,
    "path": Many("Files or folders, within the source."),
    "args": Many("Further arguments of pytest.", _ARGUMENT),
    "name": Word("Its name as a binary, in rules and results. By default, pytest."),
    "pythonpath": Many("Folders within the build tree to put on PYTHONPATH."),
}
_RUNNER: Mapping[str, Shape] = {
    "when": _WHEN,
    "system": Word("The runner's operating system.", examples=SYSTEMS),
    "labels": Many("GitHub's runs-on, or GitLab's tags."),
    "image": Word("A container image."),
    "build_only": Flag("Runs no tests. By default, true for a GPU cell without labels."),
}
_ARCHIVE = {
    "url": Word("A URL, or a path relative to this file."),
    "sha256": Word("The 64 digits that sha256sum prints."),
    "cuda": Word("The CUDA version that it was built for. Left out, none.", _NUMBER_OR_TEXT),
}
_DEPENDENCY: Mapping[str, Shape] = {
    "when": _WHEN,
    "prefix": Word("The folder where it is installed already, relative to this file."),
    "prefix_env": Word("An environment variable with a prefix, which wins where it is set."),
    "git": Word("The URL or the path of a repository to build it from."),
    "commit": Word("A whole commit id."),
    "subdirectory": Word("The repository's folder with the CMakeLists.txt."),
    "defines": _DEFINES,
    "archives": _rules("Prebuilt tar or zip files.", _ARCHIVE, "url", "sha256"),
    "conda": Many("conda-forge specs."),
    "python": Word("A package of the project's interpreter, by the name that imports it."),
    "variable": Word("A define that is to hold the prefix."),
}
_FLOOR = Word("A family under another of its names, such as g++.", _NUMBER_OR_TEXT)
_FLOORS = {
    family: Word(f"The oldest {family} that a cell may use.", _NUMBER_OR_TEXT)
    for family in values.FAMILIES.values()
}
_EXCLUDE: Mapping[str, Shape] = {"when": _WHEN, "reason": Word("Why, for the plan and reports.")}
_CELL = Table("One value for each axis. The others are at their defaults.", _AXES, others=_OWN_AXIS)

MATRIX = Table(
    "A C++ project, and the compilers, standards and backends to build and test it with.",
    {
        "format": Word("The version of this file's format.", {"enum": [FORMAT, str(FORMAT)]}),
        "project": Table("What to build.", _PROJECT, ("source",), elsewhere=_NOT_THE_PROJECTS),
        "axes": _lists("There is a cell for each combination of these values.", _AXES),
        "compilers": Table("Names for compilers.", others=Word("A path, or a program on PATH.")),
        "minimum": Table("The oldest version of each compiler family.", _FLOORS, others=_FLOOR),
        "exclude": _rules("Leaves cells out.", _EXCLUDE, "when"),
        "include": _rules("A further cell, which excludes spare.", {"cell": _CELL}, "cell"),
        "override": _rules("Settings for some cells. Later rules win.", _OVERRIDE),
        "tests": _rules("How some tests are run. Later rules win.", _TESTS),
        "pytest": _rules("A pytest suite to run against each cell's build.", _PYTEST, "path"),
        "runner": _rules("Where an exported CI workflow runs some cells.", _RUNNER),
        "dependencies": Table(
            "Prefixes for CMAKE_PREFIX_PATH, by name.",
            others=Table(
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
