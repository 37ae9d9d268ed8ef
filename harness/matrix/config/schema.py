"""Lists every key of a matrix file. Both the loader and editors check files against this."""

from collections.abc import Mapping

from harness.backends import BACKEND_AXES, BACKENDS
from harness.backends.cuda import CUDA_COMPONENTS
from harness.matrix.config import normalize
from harness.matrix.config.ci_runners import RUNNER_KEYS
from harness.matrix.config.schema_types import BooleanSchema, ListSchema, ScalarSchema, TableSchema
from harness.model.steps import CHECKS, STEP_PLACES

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
        "A compiler family with or without a version, a path, or a name from [compilers].",
        examples=("host", "gcc", "gcc14", "clang", "clang19", "msvc", "mingw", "icx"),
    ),
    "std": ScalarSchema(
        "The C++ standard. max is the compiler's highest. By default, the project chooses.",
        {"type": ["integer", "string"]},
        (*normalize.STANDARDS, "max"),
    ),
    "backend": ScalarSchema(
        "What the code runs on, with its GPU architectures.",
        _NUMBER_OR_TEXT,
        tuple(example for backend in BACKENDS.values() for example in backend.examples),
    ),
    "config": ScalarSchema(
        "CMake's build type. By default, Release with assert() on.", examples=normalize.CONFIGS
    ),
    "sanitizer": ScalarSchema(
        "A sanitizer, or several joined with +.",
        examples=("none", "address", "undefined", "thread", "leak", "address+undefined"),
    ),
    "stdlib": ScalarSchema(
        "The C++ standard library. libc++ needs clang.", examples=("libstdc++", "libc++")
    ),
    "cmake": ScalarSchema(
        "A version of CMake. minimum is the one that the project declares.",
        _NUMBER_OR_TEXT,
        ("3.20", "minimum", "default"),
    ),
} | {
    name: ScalarSchema(
        axis.description, _NUMBER_OR_TEXT if axis.is_sdk_version else _TEXT, axis.examples
    )
    for name, axis in BACKEND_AXES.items()
}
_USER_AXIS = ScalarSchema("An axis of your own. It has an effect where a rule selects on it.", _ANY)


def _lists(about: str, shapes: Mapping[str, ScalarSchema]) -> TableSchema:
    """Return the shape of a table that has a list of values for each axis."""
    keys = {name: shape.repeated() for name, shape in shapes.items()}
    return TableSchema(about, keys, others=_USER_AXIS.repeated())


_SELECTS = "Every key has to match: a value, a glob, a version specifier, or a list of those."
_WHEN = _lists(f"The cells that this rule applies to. {_SELECTS}", _AXES)
_DEFINES = TableSchema("CMake defines. true is ON, and a list is joined with ;", others=_SETTING)
_ENV = TableSchema("Environment variables.", others=_SETTING)

_HEADERS = {
    "add": ListSchema("Globs within the source, for further headers that must compile alone."),
    "skip": ListSchema("Globs within the source, for headers to leave out."),
}
_FOR_ANY_CELLS = {
    "defines": _DEFINES,
    "targets": ListSchema("The targets to build. By default, `all` and what the tests need."),
    "preset": ScalarSchema("A CMake configure preset to start from."),
    "generator": ScalarSchema("CMake's generator.", examples=normalize.GENERATORS),
    "force_std": BooleanSchema("Give every target the cell's standard, whatever the project says."),
    "checks": ListSchema("The checks to run after the build.", ScalarSchema(examples=CHECKS)),
    "consumers": ListSchema("CMake projects within the source, to build against the package."),
    "headers": TableSchema("Changes to the headers that the checks compile.", _HEADERS),
}
_PROJECT = {
    "source": ScalarSchema("The directory with the top CMakeLists.txt, relative to this file."),
    **_FOR_ANY_CELLS,
    "architectures": ListSchema("The supported GPU architectures, which narrow cells.", _ARGUMENT),
    "std_variable": ScalarSchema("The project's own variable for the C++ standard."),
    "python": ScalarSchema("The Python for CMake and pytest suites: a name on PATH, or a path."),
    "cuda_components": ListSchema(
        "CUDA libraries to install if they are missing.", ScalarSchema(examples=CUDA_COMPONENTS)
    ),
    "root": ScalarSchema("A directory above source, all of which is copied for each cell."),
    "in_place": BooleanSchema("Build from the source directory itself, and not from a copy."),
}
_ISAS = (*normalize.VECTOR_ISAS, "none")
_OPTIONS = {
    "warnings_as_errors": BooleanSchema("Treat the project's warnings as errors."),
    "lto": BooleanSchema("Use link-time optimisation."),
    "openmp": BooleanSchema("Enable OpenMP."),
    "fast_math": BooleanSchema("Allow floating-point arithmetic that does not follow IEEE 754."),
    "vector_isa": ScalarSchema("The vector instructions to use.", examples=_ISAS),
    "coverage": BooleanSchema("Measure which lines the tests run."),
}
_OVERRIDE = {
    "when": _WHEN,
    **_FOR_ANY_CELLS,
    "env": _ENV,
    "flags": ListSchema("Flags for the C++ compiler. Those of several rules add up.", _ARGUMENT),
    "c_flags": ListSchema("Flags for the C compiler.", _ARGUMENT),
    "cuda_flags": ListSchema("Flags for the CUDA compiler.", _ARGUMENT),
    "link_flags": ListSchema("Flags for linking programs and shared libraries.", _ARGUMENT),
    "options": TableSchema("Options that become the right flags for each compiler.", _OPTIONS),
}
_MISPLACED = dict.fromkeys(_OVERRIDE, "[[override]]") | dict.fromkeys(_AXES, "[axes]")
_CASES = {
    "binary": ScalarSchema("A test program's target, or a CTest test's name."),
    "case": ScalarSchema("A test in a binary, as Suite.Name."),
}
_TESTS = {
    "when": _lists(f"The cases that this rule applies to. {_SELECTS}", _AXES | _CASES),
    "gpus": ScalarSchema("How many GPUs each process gets. By default, 1 in a GPU cell.", _COUNT),
    "processes_per_gpu": ScalarSchema(
        "How many processes share a GPU, instead of a measured number.", _COUNT | {"minimum": 1}
    ),
    "launcher": ListSchema("A command in front of the binary, such as mpirun -n 2.", _ARGUMENT),
    "args": ListSchema("Further arguments for the binary.", _ARGUMENT),
    "skip": ScalarSchema(
        "A reason, or true. The cases are not run.", {"type": ["string", "boolean"]}
    ),
    "timeout": ScalarSchema("The time limit for each case, in seconds.", _SECONDS),
    "env": _ENV,
    "serial": BooleanSchema("Run these tests in one process, while no other test runs."),
    "split": BooleanSchema("true splits, whatever earlier runs found. false runs as registered."),
    "known_failure": ScalarSchema(
        "A reason, or true. A failure is then expected, and a pass fails the cell.",
        {"type": ["string", "boolean"]},
    ),
    "allow_flaky": BooleanSchema("true lets any flaky case pass. false fails even an excused one."),
    "run": BooleanSchema("true runs a binary that CTest leaves out."),
    "dumps": ListSchema("Globs of the kernels that the cases write, for harness compare."),
}
_PYTEST = {
    "when": _WHEN,
    "path": ListSchema("The suite's files or directories, within the source."),
    "args": ListSchema("Further arguments for pytest.", _ARGUMENT),
    "name": ScalarSchema("The suite's name as a binary, in rules and results. By default, pytest."),
    "pythonpath": ListSchema("Directories within the build tree to put on PYTHONPATH."),
}
_RUNNER = {"when": _WHEN, **RUNNER_KEYS}
_STEP = {
    "when": _WHEN,
    "name": ScalarSchema("The name under which the step's result is reported."),
    "run": ListSchema("A program and its arguments, which no shell reads.", _ARGUMENT),
    "after": ScalarSchema("The stage that it follows. By default, build.", examples=STEP_PLACES),
    "artifacts": ListSchema("Globs in the build directory, for files to keep with the run."),
    "conda": ListSchema("The specs of packages on conda-forge, which provide its programs."),
    "timeout": ScalarSchema("The time limit, in seconds. By default, an hour.", _SECONDS),
}
_ARCHIVE = {
    "url": ScalarSchema("A URL, or a path relative to this file."),
    "sha256": ScalarSchema("The 64 digits that sha256sum prints."),
    "cuda": ScalarSchema("The CUDA version the archive was built for, if any.", _NUMBER_OR_TEXT),
}
_DEPENDENCY = {
    "when": _WHEN,
    "prefix": ScalarSchema("Where the dependency is already installed, relative to this file."),
    "prefix_env": ScalarSchema("An environment variable with a prefix, which wins if it is set."),
    "git": ScalarSchema("The URL or the path of a repository to build the dependency from."),
    "commit": ScalarSchema("A full commit id."),
    "subdirectory": ScalarSchema("The repository's directory with the CMakeLists.txt."),
    "defines": _DEFINES,
    "archives": TableSchema("Prebuilt tar or zip files.", _ARCHIVE, ("url", "sha256")).repeated(),
    "conda": ListSchema("The specs of packages on conda-forge."),
    "python": ScalarSchema("A package of the project's interpreter, by the name that imports it."),
    "variable": ScalarSchema("A CMake variable to set to the dependency's prefix."),
}
_SOURCES = TableSchema("A dependency, from prefix, git, archives, conda or python.", _DEPENDENCY)
_MINIMUM = ScalarSchema("The same, under another name of a family, such as g++.", _NUMBER_OR_TEXT)
_MINIMUMS = {
    family: ScalarSchema(f"The oldest {family} that a cell may use.", _NUMBER_OR_TEXT)
    for family in normalize.FAMILIES.values()
}
_EXCLUDE = {"when": _WHEN, "reason": ScalarSchema("The reason that the plan and reports give.")}
_CELL = TableSchema("One value per axis. Other axes take their defaults.", _AXES, others=_USER_AXIS)
_INCLUDE = {"cell": _CELL}
_PROGRAM = ScalarSchema("A path, or a program on PATH.")
_SECTIONS = {
    "format": ScalarSchema("The version of this file's format.", {"enum": [FORMAT, str(FORMAT)]}),
    "project": TableSchema("What to build.", _PROJECT, ("source",), elsewhere=_MISPLACED),
    "axes": _lists("There is a cell for each combination of these values.", _AXES),
    "compilers": TableSchema("Names for compilers.", others=_PROGRAM),
    "minimum": TableSchema("The oldest version of each compiler.", _MINIMUMS, others=_MINIMUM),
    "exclude": TableSchema("Cells to leave out.", _EXCLUDE, ("when",)).repeated(),
    "include": TableSchema("An extra cell, despite any exclude.", _INCLUDE, ("cell",)).repeated(),
    "override": TableSchema("Settings for some cells. Later rules win.", _OVERRIDE).repeated(),
    "tests": TableSchema("How some tests are run. Later rules win.", _TESTS).repeated(),
    "pytest": TableSchema("A pytest suite to run on each build.", _PYTEST, ("path",)).repeated(),
    "step": TableSchema("A command to run in each cell.", _STEP, ("name", "run")).repeated(),
    "runner": TableSchema("Where an exported CI workflow runs some cells.", _RUNNER).repeated(),
    "dependencies": TableSchema("Prefixes for CMAKE_PREFIX_PATH, by name.", others=_SOURCES),
}
_ABOUT = "A C++ project, and the compilers, standards and backends to build and test it with."
MATRIX = TableSchema(_ABOUT, _SECTIONS, ("project",))


def json_schema() -> dict[str, object]:
    """Return the JSON Schema of matrix files."""
    # Draft 7 is the newest that every editor knows.
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A matrix file"}
    return {**head, **MATRIX.as_json()}
