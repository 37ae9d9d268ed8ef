"""The harness's own CMake scripts, and when a cell is given them."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event

from harness.cmake.survey import Survey
from harness.cmake.switches import switches_for_tests
from harness.model.matrix import Inference
from harness.system import usage
from harness.system.files import cache_folder, folder_name, relative
from harness.toolchains.layers import is_cross
from harness.toolchains.parts import Lack, Part
from harness.toolchains.recipe import Recipe

_SCRIPTS = Path(__file__).with_name("scripts")
TOOLCHAIN_FILE = "CMAKE_TOOLCHAIN_FILE"
_PASSES_ON_CONFIG = re.compile(
    r"(-DCMAKE_BUILD_TYPE(:\w+)?=|--build-config )(\$\{CMAKE_BUILD_TYPE\}|\$<CONFIG)"
)
_NOT_FETCHED = Lack(
    pattern="--offline forbids FetchContent",
    reason="the project downloads a dependency with FetchContent. Run it once without --offline.",
)
_FETCH_FAILED = Lack(
    pattern="FetchContent could not get",
    reason="Check the network, and the address and hash that the project gives.",
    is_failure=True,
)


def forced_standard(std: int | None) -> Part:
    defines = {"HARNESS_FORCED_STD": str(std)}
    return Part(defines=defines, scripts=(_SCRIPTS / "force_std.cmake",)) if std else Part()


def keeps_assertions(recipe: Recipe) -> bool:
    """Say whether the user has neither named a config, nor put NDEBUG in Release's flags."""
    given = {name.partition(":")[0] for name in recipe.settings.defines}
    defines = {**recipe.preset.defines, **recipe.settings.defines}.items()
    is_chosen = any("_FLAGS_RELEASE" in name and "NDEBUG" in value for name, value in defines)
    return not ("config" in recipe.cell.axes or "CMAKE_BUILD_TYPE" in given or is_chosen)


def assertions_on(recipe: Recipe) -> Part:
    return (
        Part(scripts=(_SCRIPTS / "keep_assertions.cmake",)) if keeps_assertions(recipe) else Part()
    )


def nested_assertions_on(recipe: Recipe, survey: Survey) -> Part:
    """Keep `assert()` on in the nested builds to which a project passes on the cell's config.

    The environment reaches those builds, and a toolchain file is the one script that it can name.
    """
    has_own = TOOLCHAIN_FILE in {**os.environ, **recipe.env}
    if has_own or not keeps_assertions(recipe) or not _PASSES_ON_CONFIG.search(survey.text):
        return Part()
    return Part(env={TOOLCHAIN_FILE: (_SCRIPTS / "keep_assertions.cmake").as_posix()})


def vendored_tests_off(inferred: Sequence[Inference], survey: Survey) -> Part:
    """Turn the switch that was inferred for the top project off in vendored ones that read it."""
    theirs = [call for call in survey.calls if call.vendored]
    conditions = [call for call in theirs if call.name in ("if", "elseif")]
    switches = switches_for_tests(survey) if conditions else {}
    on = [each.name for each in inferred if each.name in switches and each.value == "ON"]
    readers = {call.vendored: None for call in conditions if set(on).intersection(call.arguments)}
    read = {word for call in conditions for word in call.arguments}
    projects = [
        c for c in theirs if c.name == "project" and c.vendored in readers and "$" not in c.first
    ]
    if not projects:
        return Part()
    shared, script = [n for n in on if n in read], (_SCRIPTS / "tests_off.cmake").as_posix()
    hooks = {f"CMAKE_PROJECT_{call.first}_INCLUDE": script for call in projects}
    folders = {relative(call.vendored, survey.source): None for call in projects if call.vendored}
    notes = (
        f"inferred that {folder} is another project, and turned its tests off. To run them, "
        f"define {' and '.join(shared)} yourself."
        for folder in folders
    )
    defines = {
        "HARNESS_TEST_SWITCHES": ";".join(shared),
        "HARNESS_VENDORED_FOLDERS": ";".join(folders),
    }
    return Part(defines=defines | hooks, notes=tuple(notes))


def fetch_variables(run_id: str, *, offline: bool) -> dict[str, str]:
    """Return what the script for shared downloads has to know of the run."""
    return {"HARNESS_RUN_ID": run_id, "HARNESS_OFFLINE": "1" if offline else ""}


def findable_prefixes(recipe: Recipe) -> Part:
    prefixes = ";".join(prefix.as_posix() for part in recipe.parts for prefix in part.prefixes)
    if not prefixes or not is_cross(recipe.defines):
        return Part()
    return Part(defines={"HARNESS_PREFIXES": prefixes}, scripts=(_SCRIPTS / "find_prefixes.cmake",))


def shared_fetches(survey: Survey, held: ExitStack, stop: Event) -> Part:
    """Their folder stays in the cache for as long as `held` lasts."""
    if "fetchcontent" not in survey.text.lower() and "cpm" not in survey.text.lower():
        return Part()
    source = survey.source
    folder = cache_folder() / "dependencies" / folder_name(f"fetched for {source.name}", source)
    usage.use(folder, held, stop, changing=True)
    return Part(
        scripts=(_SCRIPTS / "share_fetches.cmake",),
        env={"HARNESS_FETCHED": folder.as_posix()},
        uses=(folder,),
        lacks=(_NOT_FETCHED, _FETCH_FAILED),
    )
