"""The harness's own CMake scripts, and when a cell is given them."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event

from harness.cmake.inference import TURNS_TESTS_ON
from harness.cmake.survey import Survey
from harness.model.matrix import Inference
from harness.system import usage
from harness.system.files import cache_folder, folder_name
from harness.toolchains.layers import is_cross
from harness.toolchains.parts import Lack, Part
from harness.toolchains.recipe import Recipe

_SCRIPTS = Path(__file__).with_name("scripts")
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


def vendored_tests_off(inferred: Sequence[Inference], survey: Survey) -> Part:
    """Where a vendored project reads the very switch that was inferred for the top one."""
    theirs = [call for call in survey.calls if call.vendored]
    read = {word for call in theirs if call.name in ("if", "elseif") for word in call.arguments}
    on = (each.name for each in inferred if each.reason == TURNS_TESTS_ON and each.value == "ON")
    names = [call.first for call in theirs if call.name == "project" and "$" not in call.first]
    if not (shared := [name for name in on if name in read]):
        return Part()
    script = (_SCRIPTS / "tests_off.cmake").as_posix()
    hooks = {f"CMAKE_PROJECT_{name}_INCLUDE": script for name in names}
    return Part(defines={"HARNESS_TEST_SWITCHES": ";".join(shared), **hooks})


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
