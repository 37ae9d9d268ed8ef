"""Finds what a cell needs and its CI runner lacks, from the text of the matrix and the project."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.cmake import CMakeProjectScan, read_preset
from harness.export.ci_services import CiService
from harness.matrix import CellRules, CellSettings, CiRunner, selector_matches, written_facts
from harness.model.matrix import Cell, Matrix
from harness.toolchains import FAMILIES, TABLES

_PACKAGES = tomllib.loads(Path(__file__).with_name("system_packages.toml").read_text("utf-8"))
_SYSTEMS = {"linux": "Linux", "macos": "Darwin", "windows": "Windows"}
_BACKEND_SYSTEMS = {
    "cuda": ("linux", "windows"),
    "hip": ("linux",),
    "sycl": ("linux",),
    "metal": ("macos",),
}
# Whoever uses one of these images has not put a library of their own in it.
_STOCK_IMAGE = re.compile(
    r"(docker\.io/)?(library/)?(python|debian|ubuntu|gcc|buildpack-deps|nvidia/cuda)([:@].*)?"
)
# The names of ROCm's packages differ from release to release, and these are Debian 12's.
_ROCM_IMAGE = "python:3.12-bookworm"
_ROCM = "hipcc libamdhip64-dev rocm-device-libs libamd-comgr-dev libhsa-runtime-dev rocminfo"
_LABELS = {
    "github": {"x86_64": "ubuntu-latest", "aarch64": "ubuntu-24.04-arm"},
    "gitlab": {"x86_64": "saas-linux-small-amd64", "aarch64": "saas-linux-small-arm64"},
}
_STARTS_A_COMMAND = re.compile(r"(?m)(?:^|[;&|(]|\b(?:xargs(?: -\S+)*|exec|then|do)\s)\s*([\w-]+)")
_NAMES_A_LINTER = re.compile(r"CMAKE_\w+_(CLANG_TIDY|CPPCHECK)(:\w+)?")
_RARE_ISAS = ("avx512", "amx")


@dataclass(frozen=True, kw_only=True)
class RunnerGap:
    """Something that a runner lacks, with the rule that supplies it."""

    runner: str
    verb: str = "build"
    because: str
    table: str = "runner"
    settings: tuple[tuple[str, object], ...]
    """These are the keys of the rule to add, other than `when`."""
    is_certain: bool = True
    """If false, the machine or the image is the user's own, and may have what is needed."""


@dataclass(frozen=True)
class _CiMachine:
    """A runner in its role for one cell, which makes the gaps that it has."""

    runner: CiRunner
    prefix: str = ""
    """This comes before the keys that set the runner up."""

    @property
    def title(self) -> str:
        labels = ", ".join(self.runner.labels or ()) or "the hosted runner"
        return f"the image {self.runner.image}" if self.runner.image else labels

    @property
    def is_stock(self) -> bool:
        """Return whether the software on the machine is known."""
        image = self.runner.image
        return bool(_STOCK_IMAGE.fullmatch(image)) if image else self.runner.is_hosted

    @property
    def processor(self) -> str | None:
        """Return the architecture of a hosted runner."""
        label = "".join(self.runner.labels or ())
        is_arm = re.search(r"-arm|^saas-macos|^macos-(latest|\d+)(-xlarge)?$", label)
        return ("aarch64" if is_arm else "x86_64") if self.runner.is_hosted else None

    def mentions(self, pattern: str) -> bool:
        """Return whether the setup or the image suggests that the machine has something."""
        text = "\n".join([*self.runner.setup, self.runner.image or ""])
        return bool(re.search(pattern, text, re.IGNORECASE))

    def gap(self, because: str, verb: str = "build", **settings: object) -> RunnerGap:
        """Return a gap that does not depend on the machine's software."""
        keys = tuple((self.prefix + key, value) for key, value in settings.items())
        if self.prefix and "labels" not in settings:
            keys = ((f"{self.prefix}labels", self.runner.labels), *keys)
        return RunnerGap(runner=self.title, verb=verb, because=because, settings=keys)

    def lacks(self, what: str, *setup: str, verb: str = "build", **more: object) -> RunnerGap:
        """Return the gap of some software, which these shell lines install."""
        runs_script = self.mentions(r"\.(sh|py|ps1)\b|(^|[\s;&])\./|(?m:^make\b)")
        gap = self.gap(what, verb, **more, setup=setup)
        return replace(gap, is_certain=self.is_stock and not runs_script)


def _apt(packages: str) -> tuple[str, str]:
    return "sudo apt-get update", f"sudo apt-get install -y --no-install-recommends {packages}"


@dataclass(frozen=True)
class RunnerGapFinder:
    """The finder of the gaps between one matrix's cells and the runners of one service."""

    matrix: Matrix
    scan: CMakeProjectScan
    service: CiService

    def gaps_of(self, cell: Cell, runner: CiRunner) -> Iterator[RunnerGap]:
        """Yield what keeps the runner from building the cell, or from running its tests."""
        builder = _CiMachine(runner)
        if misplaced := self._wrong_system(cell, builder) or self._wrong_processor(cell, builder):
            yield misplaced
            return
        yield from self._to_build(cell, builder)
        yield from self._programs(cell, builder, ("configure", "build"))
        if runner.test_on or not runner.build_only:
            tester = _CiMachine(runner.test_on, "test_on.") if runner.test_on else builder
            yield from self._to_test(cell, tester)
            yield from self._programs(cell, tester, ("test",))

    @cached_property
    def _rules(self) -> CellRules:
        return CellRules(self.matrix)

    @cached_property
    def _required(self) -> list[str]:
        """Return the well-known packages that the project requires whatever its options are."""
        calls = (call for call in self.scan.own if call.name == "find_package")
        always = (
            c for c in calls if "REQUIRED" in c.arguments and not (c.conditions or c.in_function)
        )
        return sorted({call.first for call in always} & _PACKAGES["cmake"].keys())

    def _isa(self, cell: Cell) -> str:
        name = self._rules.given(written_facts(cell)).settings.options.vector_isa
        return name if name and name in TABLES["vector_isas"] else ""

    def _wrong_system(self, cell: Cell, machine: _CiMachine) -> RunnerGap | None:
        family, system = FAMILIES.get(cell.compiler.family or ""), machine.runner.system
        for_compiler = [s for s in _SYSTEMS if not family or _SYSTEMS[s] in family.systems]
        possible = [
            s for s in for_compiler if s in _BACKEND_SYSTEMS.get(cell.backend_kind, _SYSTEMS)
        ]
        if system in possible:
            return None
        if not possible:
            reason = f"no system has both {cell.compiler.family} and {cell.backend.title}"
            settings = (("reason", reason),)
            return RunnerGap(
                runner=machine.title, because=reason, table="exclude", settings=settings
            )
        subject = cell.backend.title if system in for_compiler else cell.compiler.family
        labels = self.service.labels[possible[0]] or (_LABELS[self.service.name]["x86_64"],)
        because = f"{subject} is not available on {system}"
        return machine.gap(because, system=possible[0], labels=labels)

    def _wrong_processor(self, cell: Cell, machine: _CiMachine) -> RunnerGap | None:
        isa = self._isa(cell)
        wanted = TABLES["vector_isas"][isa]["machine"] if isa else None
        if cell.compiler.family == "icx":
            isa, wanted = "icx", "x86_64"
        if not wanted or cell.compiler.program or machine.processor in (None, wanted):
            return None
        label = _LABELS[self.service.name][wanted]
        return machine.gap(f"{isa} needs an {wanted} processor", system="linux", labels=(label,))

    def _to_build(self, cell: Cell, machine: _CiMachine) -> Iterator[RunnerGap]:
        runner, given = machine.runner, self._rules.given(written_facts(cell))
        if cell.value("backend") == cell.backend.native and runner.is_hosted:
            because = f"{cell.backend.native} takes its architecture from a GPU, and it has none"
            yield machine.gap(because, labels=("self-hosted", "gpu"))
        if cell.backend_kind == "hip" and not machine.mentions(r"rocm|amdgpu|\bhip|amdhip"):
            is_default = runner.is_hosted and runner.image == self.service.linux_image
            image: dict[str, Any] = {"image": _ROCM_IMAGE} if is_default else {}
            yield machine.lacks("ROCm", *_apt(_ROCM), **image)
        has_sdk = runner.system == "windows" or machine.mentions(r"\bINCLUDE=")
        if cell.compiler.family == "clang-cl" and machine.is_stock and not has_sdk:
            because = "it has no Windows SDK, which any system header needs"
            yield machine.gap(because, system="windows", labels=self.service.labels["windows"])
        if (program := cell.compiler.program) and not self._is_provided(Path(program), machine):
            is_packaged = Path(program).parent.as_posix() in (".", "/usr/bin")
            lines = _apt(_package_of(Path(program))) if is_packaged else (_own(program),)
            yield machine.lacks(f"the compiler {program}", *lines)
        yield from self._dependencies(given, machine)
        yield from self._package_managers(given, machine)

    def _dependencies(self, given: CellSettings, machine: _CiMachine) -> Iterator[RunnerGap]:
        """Yield the libraries that neither the harness nor the runner provides."""
        for each in given.needed:
            if each.prefix_env and machine.mentions(rf"\b{re.escape(each.prefix_env)}="):
                continue
            if each.python and not machine.mentions(re.escape(each.python)):
                yield machine.lacks(
                    f"the Python package {each.python}", f"pip install {each.python}"
                )
            elif each.prefix and not self._is_provided(each.prefix, machine):
                yield machine.lacks(f"{each.name} in {each.prefix}", _own(each.prefix))
            elif not (each.prefix or each.python or each.git or each.archives or each.conda):
                line = f"export {each.prefix_env}=PREFIX"
                # The variable may be set among the service's own.
                gap = machine.lacks(f"{each.name} in ${each.prefix_env}", line)
                yield replace(gap, is_certain=False)
        supplied = " ".join(f"{each.name} {' '.join(each.conda)}" for each in given.needed)
        supplied += " ".join(given.settings.defines)
        # A package manager that a toolchain file brings in supplies the packages itself.
        has_manager = re.search("TOOLCHAIN_FILE|TOP_LEVEL_INCLUDES", supplied)
        if machine.runner.system == "linux" and not has_manager:
            for name in self._required:
                yield from self._package(name, _PACKAGES["cmake"][name], supplied, machine)

    def _to_test(self, cell: Cell, machine: _CiMachine) -> Iterator[RunnerGap]:
        runner, family = machine.runner, FAMILIES.get(cell.compiler.family or "")
        if family and family.target == "Windows" and runner.system != "windows":
            if runner.system != "linux":
                yield machine.gap("it has no Wine", "test", build_only=True)
            elif not machine.mentions("wine"):
                yield machine.lacks("Wine", *_apt("wine wine64"), verb="test")
        if cell.backend.architecture_prefix and runner.is_hosted:
            yield machine.gap("it has no GPU", "test", labels=("self-hosted", "gpu"))
        if (isa := self._isa(cell)) in _RARE_ISAS and runner.is_hosted and not machine.prefix:
            because = f"not all of the service's processors have {isa}"
            yield machine.gap(because, "test", build_only=True)

    def _programs(
        self, cell: Cell, machine: _CiMachine, stages: tuple[str, ...]
    ) -> Iterator[RunnerGap]:
        """Yield the well-known programs that are missing for the steps after these stages."""
        facts, is_testing = written_facts(cell), "test" in stages
        commands = [
            (program, " ".join(step.conda))
            for step in self.matrix.steps
            if step.after in stages and selector_matches(step.when, facts)
            for program in (step.run[0], *_STARTS_A_COMMAND.findall("\n".join(step.run[2:])))
        ]
        # A launcher may come from a dependency. A step has only its own packages.
        given = self._rules.given(facts)
        specs = " ".join(spec for each in given.needed for spec in each.conda)
        commands += [
            (rule.launcher[0], specs)
            for rule in (self.matrix.tests if is_testing else ())
            if rule.launcher and selector_matches(rule.when, facts, but=["binary", "case"])
        ]
        defines = () if is_testing else self._defines(given).items()
        commands += [(v.partition(";")[0], "") for n, v in defines if _NAMES_A_LINTER.fullmatch(n)]
        for program, conda in dict.fromkeys(commands) if machine.runner.system == "linux" else ():
            if entry := _PACKAGES["programs"].get(program):
                verb = "test" if is_testing else "build"
                yield from self._package(program, entry, conda, machine, verb)

    def _defines(self, given: CellSettings) -> dict[str, str]:
        """Return the defines that a cell gets from its preset and from the matrix."""
        name, source = given.settings.preset, self.matrix.project.source
        return {**(read_preset(source, name).defines if name else {}), **given.settings.defines}

    def _package_managers(self, given: CellSettings, machine: _CiMachine) -> Iterator[RunnerGap]:
        """Yield the package managers that the cell's defines start, and that nothing installs."""
        defines = self._defines(given)
        scripts = defines.get("CMAKE_PROJECT_TOP_LEVEL_INCLUDES", "")
        if "conan" in scripts.lower() and not machine.mentions("conan"):
            yield machine.lacks("Conan", "pip install conan")
        file = Path(defines.get("CMAKE_TOOLCHAIN_FILE", ""))
        is_elsewhere = file.is_absolute() and not file.is_relative_to(Path.cwd())
        if file.name == "vcpkg.cmake" and is_elsewhere and not machine.mentions("vcpkg"):
            yield machine.lacks("vcpkg", _own("vcpkg"), "export VCPKG_ROOT=ITS_DIRECTORY")

    def _package(
        self,
        name: str,
        entry: dict[str, Any],
        supplied: str,
        machine: _CiMachine,
        verb: str = "build",
    ) -> Iterator[RunnerGap]:
        is_there = (
            entry.get("on_github") and self.service.name == "github" and not machine.runner.image
        )
        library = entry["library"]
        if not (is_there or re.search(library, supplied, re.I) or machine.mentions(library)):
            yield machine.lacks(name, *_apt(entry["apt"]), verb=verb)

    def _is_provided(self, path: Path, machine: _CiMachine) -> bool:
        """Return whether a path is in the checkout, or the setup seems to make it."""
        if path.is_absolute() and path.is_relative_to(Path.cwd()):
            return True
        if path.as_posix() in ("/usr", "/usr/bin/g++", "/usr/bin/c++"):
            return True
        is_program = "++" in path.name and path.parent.name == "bin"
        clues = [path.parents[1].as_posix()] if is_program and len(path.parts) > 4 else []
        clues += [path.as_posix(), _package_of(path)]
        return machine.mentions("|".join(map(re.escape, clues)))


def _package_of(compiler: Path) -> str:
    """Return Debian's name for the package of a compiler, such as g++-aarch64-linux-gnu."""
    name = re.sub(r"(.+-linux-\w+)-(g\+\+.*)", r"\2-\1", compiler.name)
    return name.replace("clang++", "clang")


def _own(path: Path | str) -> str:
    """Return a placeholder for the lines that only the user can write."""
    return f"COMMAND THAT INSTALLS {path}"
