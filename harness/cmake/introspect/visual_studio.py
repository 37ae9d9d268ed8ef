"""Works out the steps of a Visual Studio build from CMake's file API, as MSBuild lists none."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect import fileapi
from harness.cmake.introspect.manifest_edges import ManifestEdge

PROJECT_SUFFIX = ".vcxproj"
"""The step that stands for a whole target has the target's name with this suffix."""
_COMPILER = re.compile(r'^set\(CMAKE_(\w+)_COMPILER "(.+)"\)', re.MULTILINE)


def edges_of_solution(build: Path) -> Iterator[ManifestEdge]:
    """Yield the graph of a build tree, with the compiler that CMake found MSBuild to be using."""
    if not (source := fileapi.source_dir_of(build)):
        return
    project = fileapi.read_code_model(CellDirectory(home=build.parent, source=source))
    scripts = build.glob("CMakeFiles/*/CMake*Compiler.cmake")
    compilers = dict(_COMPILER.findall("\n".join(f.read_text("utf-8", "replace") for f in scripts)))
    for name, target in project.targets.items():
        objects = []
        for number, unit in enumerate(target.units):
            objects.append(f"CMakeFiles/{name}.dir/{number}.obj")
            command = f'"{compilers.get(unit.language, "")}" /nologo {unit.flags} /c "{unit.path}"'
            yield ManifestEdge(output=objects[-1], inputs=[str(unit.path)], command=command)
        step, made = f"{name}{PROJECT_SUFFIX}", [str(target.artifact)] if target.artifact else []
        yield ManifestEdge(output=step, inputs=[*objects, *target.dependencies])
        yield from (ManifestEdge(output=file, inputs=[step], command="link") for file in made)
        yield ManifestEdge(output=name, inputs=made or [step])
    yield ManifestEdge(output="all", inputs=["ALL_BUILD"])
    yield ManifestEdge(output="install", inputs=["all"])
