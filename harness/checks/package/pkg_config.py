"""Tries each installed `.pc` file through pkg-config."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.checks.context import CheckContext
from harness.checks.package.failure import NotCheckedHere, PackageFault
from harness.checks.package.generated import GeneratedConsumer, GeneratedConsumers, cmake_quoted
from harness.checks.package.prefix import MovedPrefix
from harness.cmake import ProbedLibrary
from harness.system.files import text_if_readable

_ABSENT = re.compile(r"Package '?([\w.+-]+)'?,? (?:was not found|required by)")
_SHARED = (".so", ".dylib", ".dll.a")


def relocate_pc_files(prefix: MovedPrefix) -> None:
    """Give the variables of each .pc file the new prefix, as `pkg-config --define-prefix` would.

    That option itself guesses the prefix from the file's place, and wrongly under `lib/TRIPLET`.
    """
    old, new = (
        os.fsencode(path.as_posix().rstrip("/")) for path in (prefix.configured, prefix.path)
    )
    variable = re.compile(
        rb'^(\s*[\w.]+\s*=\s*"?)' + re.escape(old) + rb'(?=[/"\s]|$)', re.MULTILINE
    )
    for file in (each for each in prefix.files if each.suffix == ".pc" and old):
        content = variable.sub(
            lambda found: found[1] + new.replace(b" ", b"\\ "), file.read_bytes()
        )
        file.unlink()  # It may be read-only.
        file.write_bytes(content)


def with_pc_path(env: Mapping[str, str], prefix: MovedPrefix) -> dict[str, str]:
    """Return an environment in which pkg-config finds the package, and the cell's dependencies."""
    own = dict.fromkeys(str(file.parent) for file in prefix.files if file.suffix == ".pc")
    others = filter(None, env.get("CMAKE_PREFIX_PATH", "").split(os.pathsep))
    below = (str(Path(each, name, "pkgconfig")) for each in others for name in ("lib", "share"))
    directories = filter(None, [*own, env.get("PKG_CONFIG_PATH"), *below])
    return {**env, "PKG_CONFIG_PATH": os.pathsep.join(directories)}


def try_pc_files(runner: GeneratedConsumers, files: Sequence[Path]) -> list[GeneratedConsumer]:
    """Return a consumer for each .pc file, once it has been tried."""
    consumers = [GeneratedConsumer(f.name, f"harness::pc{n}", []) for n, f in enumerate(files)]
    for consumer, file in zip(consumers, files, strict=True):
        try:
            _describe(runner, consumer, file)
        except (PackageFault, NotCheckedHere) as ending:
            consumer.ending = ending
    if described := [each for each in consumers if not each.ending]:
        try:
            runner.build_and_run(described, runner.configure(described))
        except PackageFault as fault:
            for each in described:
                each.ending = fault
    return consumers


def _describe(runner: GeneratedConsumers, consumer: GeneratedConsumer, file: Path) -> None:
    """Fill in a consumer from what pkg-config says. For static libraries, ask with --static."""
    context, prefix = runner.builder.context, runner.builder.prefix
    prefix.require_no_absolute_path(file)
    flags = _ask(runner, file, "--libs")
    directories = [Path(os.path.normpath(flag[2:])) for flag in flags if flag.startswith("-L")]
    names = [flag[2:] for flag in flags if flag.startswith("-l")]
    own = {name: _library_file(name, prefix.files) for name in names}
    for name, library in own.items():
        if library and library.parent not in directories:
            raise PackageFault(
                f"{file.name} gives -l{name}, but no -L that leads to {prefix.name_of(library)}. "
                "Correct its libdir, or Libs."
            )
    if not any(own.values()) and (library := _library_named_like(file, prefix.files)):
        raise PackageFault(
            f"{file.name} does not link to {prefix.name_of(library)}. Add it under Libs, with -l."
        )
    consumer.archives = [each for each in own.values() if each and not each.name.endswith(_SHARED)]
    consumer.library_dirs = directories
    mode = ["--static"] * bool(consumer.archives)
    flags = _ask(runner, file, "--libs", *mode) if mode else flags
    options = shlex.join(_ask(runner, file, "--cflags", *mode))
    files = {each.resolve().name for each in own.values() if each}
    built = {n for n, t in context.model.targets.items() if t.artifact and t.artifact.name in files}
    linked = [each for each in context.libraries if each.name in built]
    consumer.libraries = linked or _header_only_libraries(context, file, prefix.files)
    consumer.definition = "\n".join(_definition(consumer.target, options, flags))


def _header_only_libraries(
    context: CheckContext, file: Path, files: Sequence[Path]
) -> list[ProbedLibrary]:
    """Return the libraries that a .pc file with no -l stands for, going by its name."""
    every = [each for each in context.libraries if not context.languages_of(each)]
    if sum(each.suffix == ".pc" for each in files) == 1:
        return every
    name = re.sub(r"^lib|[-_.\d]", "", file.stem.lower())
    spelt = {each: re.sub(r"[-_.\d]", "", each.export_name.lower()) for each in every}
    return [each for each in every if spelt[each] and name.endswith(spelt[each])]


def _library_file(name: str, files: Sequence[Path]) -> Path | None:
    """Return the file of the package that the linker would take for `-lNAME`, if it has one."""
    spellings = [*(f"lib{name}{end}" for end in (*_SHARED, ".a")), f"{name}.lib"]
    return next((file for each in spellings for file in files if file.name == each), None)


def _library_named_like(file: Path, files: Sequence[Path]) -> Path | None:
    """Return the library that has a .pc file's name, unless that file gives it by its path."""
    library = _library_file(file.stem.removeprefix("lib"), files)
    return None if not library or library.name in text_if_readable(file) else library


def _definition(target: str, options: str, link_flags: Sequence[str]) -> Iterator[str]:
    # CMake passes a flag on as it is, to a shell.
    link_flags = [re.sub(r"^(-L|-Wl,)(.* .*)", r'\1"\2"', flag) for flag in link_flags]
    yield f"add_library({target} INTERFACE IMPORTED)"
    for name, values in (
        ("INTERFACE_COMPILE_OPTIONS", [f"SHELL:{options}"] if options else []),
        ("INTERFACE_LINK_LIBRARIES", link_flags),
    ):
        yield f"set_property(TARGET {target} PROPERTY {name} {' '.join(map(cmake_quoted, values))})"


def _ask(runner: GeneratedConsumers, file: Path, *options: str) -> list[str]:
    builder = runner.builder
    words = [str(builder.context.pkg_config()), "--print-errors", *options, file.stem]
    ended = builder.context.run(words, builder.prefix.path, {**builder.env, "LC_ALL": "C"})
    if not ended.ok:
        for name in _ABSENT.findall(ended.output)[:1]:
            builder.excuse_if_built_with_the_project(name)
        raise PackageFault(f"pkg-config cannot use {file.name}: {ended.last_line}", ended.output)
    return shlex.split(ended.last_line)
