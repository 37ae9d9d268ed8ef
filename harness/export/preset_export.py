"""Writes or prints the presets of configured cells, and reports what was exported."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from harness.export.configured_cells import ExportedCell
from harness.export.preset_files import PresetFile
from harness.export.presets import PresetValueEncoder, presets_of
from harness.model.results import counted
from harness.pipeline import Plan, variables_to_redact

_FIRST_TO_READ_PRESETS = "3.21"


def write_presets(plan: Plan, cells: Sequence[ExportedCell], path: Path | None) -> list[str]:
    """Write the presets to `path`, or print them if it is None.

    Return the lines to show the user.
    """
    file = PresetFile(path, plan.matrix.project.source)
    encoder = PresetValueEncoder(variables_to_redact(plan.matrix))
    names = {cell.id: file.free_name(cell.id) for cell in cells if cell.build_config}
    presets = [presets_of(c, names[c.id], plan.matrix, encoder) for c in cells if c.build_config]
    lines = [*_problems(cells), *_other_cmakes(cells), *_notes(plan, names, encoder)]
    if not path:
        click.echo(file.text_with(presets).encode(), nl=False)
    elif not presets:
        lines += [f"No cell can be built here, so {path} was not written."]
    else:
        file.write(file.text_with(presets))
        first = shlex.quote(next(iter(names.values())))
        lines += [
            f"Wrote the presets of {counted(len(presets), 'cell')} to {path}. For instance:",
            f"  cmake --preset {first} && cmake --build --preset {first} && ctest --preset {first}",
        ]
    return lines


def _problems(cells: Sequence[ExportedCell]) -> Iterator[str]:
    """Yield each problem that was met in configuring, with the cells that have it."""
    shared: dict[str, list[str]] = {}
    for cell in cells:
        if cell.problem:
            label = "exported, but" if cell.build_config else "left out as"
            shared.setdefault(f"{label} {cell.problem}", []).append(cell.id)
    for text, ids in shared.items():
        yield from (text, f"  in {', '.join(ids)}")


def _other_cmakes(cells: Sequence[ExportedCell]) -> Iterator[str]:
    """Yield a note for each cell with a CMake of its own, which only an IDE takes from a preset."""
    for cell in cells:
        if cell.build_config and (cmake := cell.build_config.cmake).program:
            use = f"Run its presets with {cmake.program}."
            if not cmake.is_at_least(_FIRST_TO_READ_PRESETS):
                use = (
                    "That cannot read these presets, so they build it with the CMake that you run."
                )
            yield f"note: {cell.id} uses CMake {cmake.version}. {use}"


def _notes(plan: Plan, names: dict[str, str], encoder: PresetValueEncoder) -> Iterator[str]:
    if plan.omitted:
        yield f"--pairwise left out {counted(len(plan.omitted), 'cell')}"
    for id, name in names.items():
        if name != id:
            yield f"note: another preset is named {id}, so that cell's preset is named {name}"
    if encoder.wanted:
        wanted = ", ".join(sorted(encoder.wanted))
        yield f"note: secrets were not written. The presets take {wanted} from the environment."
