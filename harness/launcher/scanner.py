"""Finds all the inputs of a compile: what it reads, and what it looks for and does not find."""

import os
import time
from collections.abc import Iterator

from harness.launcher import hidden_inputs
from harness.launcher.command import CompilerInvocation
from harness.launcher.identity import DIRECTORY, changed_since, content, digest, digest_of_bytes
from harness.launcher.portable_text import PlaceRemover
from harness.launcher.preprocess import FRAMEWORKS, PreprocessorPass, passes
from harness.launcher.proof.opaque_path import PathMentions
from harness.launcher.scan import CompileInputScan, state_of
from harness.launcher.settings import MICROSOFT


def scan(command: CompilerInvocation) -> CompileInputScan | None:
    """Run the preprocessor. Return None for a compile whose inputs cannot all be known."""
    started, settings = time.time_ns(), command.settings
    flags = [*_with_response_files(command.flags)]
    if hidden_inputs.has_untrusted_flag(flags) or not (results := passes(command)):
        return None
    if any(hidden_inputs.has_hidden_input(each.text) for each in results):
        return None
    found = hidden_inputs.UntrackedInputSigns()
    for text in (os.fsencode(" ".join(flags)), *(each.messages for each in results)):
        found.read_command_line(text)
    places, home = PlaceRemover(settings), os.fsencode(settings.home)
    contents, texts = {}, []
    for path in dict.fromkeys(command.absolute(name) for each in results for name in each.files):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                found.read_source(path, text := file.read())
            texts.append(text)
            contents[path] = digest_of_bytes(places.without_cell(text))
    named = [command.absolute(name) for name in hidden_inputs.paths_in(flags)]
    for path in filter(os.path.isfile, named):
        contents.setdefault(path, content(path) or "")
    paths = {
        *contents,
        *named,
        *filter(os.path.isabs, command.wrapper),
        *_sought(command, results, found.lookups),
    }
    if any(
        hidden_inputs.is_projects_precompiled_header(path) and os.path.exists(path)
        for path in paths
    ):
        return None
    files = {path: state_of(path, settings) for path in map(settings.portable, paths)}
    present = (path for path, state in files.items() if state not in (None, DIRECTORY))
    sources = b"\n".join(texts)
    command.preprocessed = [each.text for each in results]
    inputs = [
        places.words([*command.context, os.path.basename(command.words[0]), command.output]),
        places.words([*_flags_that_count(command, sources)]),
        [digest_of_bytes(places.preprocessed(each.text)) for each in results],
        [places.words(hidden_inputs.warnings_in(each.messages)) for each in results],
        [*contents.values()],
    ]
    is_complete = not (
        found.is_open_ended
        or command.dialect == MICROSOFT
        or not all(each.directories for each in results)
        or any(changed_since(settings.local(path), started) for path in present)
    )
    mentions = [
        PathMentions(each.text, home, is_clang=each.is_clang)
        for each in (results if settings.top else ())
    ]
    return CompileInputScan(
        key=digest(inputs),
        files=files,
        is_complete=is_complete,
        needs_place=hidden_inputs.records_place(flags),
        names_path=any(each.is_named for each in mentions),
        needs_proof=any(each.needs_proof for each in mentions),
        reads_own_path=home in sources,
        cache_entries=places.cache_entries,
    )


def _with_response_files(words: list[str], seen: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the words, and those of the files that they or -Xcompiler=@FILE name with an @."""
    for word in words:
        yield word
        for name in (piece[1:] for piece in hidden_inputs.pieces_of(word) if piece.startswith("@")):
            if name not in seen and os.path.isfile(name):
                with open(name, "rb") as file:
                    inner = [each.strip("\"'") for each in os.fsdecode(file.read()).split()]
                yield from _with_response_files(inner, (*seen, name))


def _flags_that_count(command: CompilerInvocation, sources: bytes) -> Iterator[str]:
    """Yield the flags, except those whose whole effect is in the preprocessor's output."""
    for flag in command.flags:
        if not flag.startswith(command.preprocessor_flags):
            yield flag
        elif flag.startswith(("-D", "-U")):
            # clang prints a pragma with its macros unexpanded, so any that is named may count.
            name = flag[2:].partition("=")[0].partition("(")[0]
            if os.fsencode(name) in sources or any(name in f for f in command.flags if f != flag):
                yield flag


def _sought(
    command: CompilerInvocation,
    results: list[PreprocessorPass],
    tested: set[tuple[str | None, str]],
) -> Iterator[str]:
    """Yield every path at which a header could appear, and change the outcome of a search."""
    directories = {command.absolute(path) for each in results for path in each.directories}
    lookups = tested.union(*(each.lookups for each in results))
    names = {name for _, name in lookups}
    framed = {name.replace("/", ".framework/Headers/", 1) for name in names if "/" in name}
    steps = {n: ["", *(f"/{part}" for part in n.split("/") if part)] for n in names | framed}
    exists: dict[str, bool] = {}

    def first_absent(directory: str, name: str) -> str:
        """Return the header's path, or an absent directory that stands for all below it."""
        path = "" if name.startswith("/") else directory
        for step in steps[name]:
            path += step
            if path not in exists:
                exists[path] = os.path.exists(path or "/")
            if not exists[path]:
                break
        return path

    for directory in directories:
        if directory.endswith(FRAMEWORKS):
            yield from (first_absent(directory.removesuffix(FRAMEWORKS), name) for name in framed)
        else:
            yield from (first_absent(directory, name) for name in names)
    for beside, name in lookups:
        if beside is not None:
            yield first_absent(command.absolute(beside), name)
