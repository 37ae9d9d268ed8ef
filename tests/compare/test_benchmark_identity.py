"""What keeps two benchmark programs from counting as identical."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from harness.compare.benchmarks.changed_files import CellFiles
from harness.compare.benchmarks.identity import BuildDifferences
from support import needs_linux, write

pytestmark = needs_linux("ldd")
SOURCES = {
    "plain": "int main() {}",
    "names_readme": 'const char* file = "README.md"; int main() {}',
    "compiles": 'const char* library = "libnvrtc.so"; int main() {}',
    "names_corpus": 'const char* directory = "/<source>/corpus"; int main() {}',
    "spawns": 'const char* function = "posix_spawn"; int main() {}',
    "loads": 'const char* function = "dlopen"; int main() {}',
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory, gcc):
    directory = tmp_path_factory.mktemp("programs")
    for name, text in SOURCES.items():
        source = write(directory / f"{name}.cpp", text)
        subprocess.run([gcc["cxx"], source, "-o", directory / name], check=True)
    return directory


def side(home, program, file, arguments, env):
    """A cell in which `file` holds the name of the side, and all else is alike."""
    build, top = home / "build", home / "source"
    write(top / "same.txt", "the same")
    write(build / "paths.txt", f"{top} {build}")
    if file:
        write(home / file, home.name)
    shutil.copy(program, build / "bench")
    unit = SimpleNamespace(path=top / "unit.cpp")
    kinds = {"bench": "EXECUTABLE", "other": "EXECUTABLE", "plugin.so": "MODULE_LIBRARY"}
    targets = {n: SimpleNamespace(artifact=build / n, type=kinds[n], units=[unit]) for n in kinds}
    built = SimpleNamespace(tree=SimpleNamespace(home=home, build=build), top=top, emulator=())
    start = SimpleNamespace(
        build=built,
        program=build / "bench",
        head=[f"{build}/bench"],
        arguments=[word.format(top=top, side=home.name) for word in arguments],
        env={name: value.format(top=top, side=home.name) for name, value in env.items()},
        cwd=build,
        fixtures=(),
        binary=SimpleNamespace(listed=lambda name: []),
        rule=SimpleNamespace(env={}),
    )
    return CellFiles(built, SimpleNamespace(targets=targets)), start


@pytest.mark.parametrize(
    ("program", "file", "arguments", "env", "is_identical"),
    [
        ("plain", "", ["{top}/same.txt"], {"DATA": "{top}"}, True),
        ("plain", "", ["{side}"], {}, False),
        ("plain", "", [], {"SIZE": "{side}"}, False),
        ("plain", "", [], {"LD_LIBRARY_PATH": "lib"}, False),
        ("plain", "source/input.bin", [], {}, False),
        ("plain", "build/generated.bin", [], {}, False),
        ("plain", "source/Testing/input.bin", [], {}, False),
        ("plain", "source/corpus/page.md", [], {}, False),
        ("plain", "source/corpus/not_compiled.cpp", [], {}, False),
        ("plain", "source/README.md", [], {}, True),
        ("names_readme", "source/README.md", [], {}, False),
        ("plain", "source/docs/page.md", [], {}, True),
        ("plain", "source/docs/page.md", ["--in={top}/docs"], {}, False),
        ("plain", "source/unit.cpp", [], {}, True),
        ("plain", "source/unit.cpp", ["../source/unit.cpp"], {}, False),
        ("plain", "source/kernel.cuh", [], {}, True),
        ("compiles", "source/kernel.cuh", [], {}, False),
        ("names_corpus", "source/corpus/input.h", [], {}, False),
        ("names_corpus", "source/kernel.cuh", [], {}, True),
        ("plain", "build/other", [], {}, True),
        ("spawns", "build/other", [], {}, False),
        ("plain", "build/CMakeFiles/k.dir/k.cu.o", [], {}, True),
        ("plain", "build/CMakeFiles/k.dir/k.ptx", [], {}, False),
        ("plain", "build/plugin.so", [], {}, True),
        ("loads", "build/plugin.so", [], {}, False),
    ],
)
def test_a_difference_counts_if_it_can_reach_the_program(
    tmp_path, programs, program, file, arguments, env, is_identical
):
    old, new = (
        side(tmp_path / n, programs / program, file, arguments, env) for n in ("old", "new")
    )
    assert BuildDifferences(old[0], new[0]).are_identical(old[1], new[1]) == is_identical


def test_a_file_that_one_side_lacks_is_a_difference(tmp_path, programs):
    old, new = (side(tmp_path / name, programs / "plain", "", [], {}) for name in ("old", "new"))
    write(tmp_path / "new/source/input.bin", "")
    assert not BuildDifferences(old[0], new[0]).are_identical(old[1], new[1])
