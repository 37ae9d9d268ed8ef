"""The manual's commands and programs are run as they stand, and have to exit with 0."""

import doctest
import re
import shutil
import subprocess
import sys

import pytest

import harness
from clusters import Cluster
from manual import commands, examples
from support import ROOT, commit, environment, git, write

NOT_RUN = re.compile(
    r"^pip "  # The harness under test is installed. Only the README's first screen gets a new one.
    r"|^apt|^sudo"  # They would change this host.
    r"|nox -s (tests|slow|lint)|tests/wine\.py"  # These very tests.
    r"|nox -s (bench|corpus|torch)"  # Many minutes each.
    r"|--cluster (slurm|\S+\.toml)"  # See tests/cluster/test_slurm.py.
    r"|--compiler /usr/bin/aarch64"  # A cross compiler cannot be installed on demand.
    r"|(?<!git\+)https?://"  # Made-up hosts. A git URL is only written into a workflow.
)
IN_THE_CHECKOUT = re.compile(r"examples/fuser|pip install nox")
SLOW = re.compile(
    rf"cuda|gcc13|--cluster|harness triage|cmake --build|^pytest|{IN_THE_CHECKOUT.pattern}", re.M
)
SCHEDULER = "tcp://head:8786"
PLACEHOLDERS = {"SOURCE": "~/mylib", "RUN": "reports/latest"}
NEEDS_A_RUN = re.compile(r"harness (show|triage|diff|pack|merge)|--resume|--last-failed")


def runnable(text):
    """One command a line, since the shell lets one fail unseen in front of `&&`."""
    parts = re.split(r"\n| && ", text.replace("\\\n", " "))
    kept = "\n".join(part for part in parts if not NOT_RUN.search(part))
    return re.sub(
        r"(?<= )[A-Z]+(?= |$)", lambda word: PLACEHOLDERS.get(word[0], word[0]), kept, flags=re.M
    )


def scripts():
    return [
        pytest.param(each, id=str(each), marks=[pytest.mark.slow] if SLOW.search(script) else [])
        for each in examples("sh")
        if each.page.name != "tutorial.md"  # It has its own project. See test_tutorial.py.
        and any(commands(script := runnable(each.text)))
    ]


@pytest.fixture
def checkout(tmp_path):
    """As a fresh clone would be, with what is not yet committed."""
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "checkout" / name)
    return tmp_path / "checkout"


@pytest.fixture
def scheduler(tmp_path):
    cluster = Cluster(tmp_path / "cluster")
    try:
        cluster.add("worker")
        yield cluster.address
    finally:
        cluster.close()


@pytest.mark.parametrize("example", scripts())
def test_commands_succeed(example, reader, request):
    script = runnable(example.text)
    reader.begin(
        compilers=re.findall(r"\b(gcc\d+|clang\d+)-", script)[:1] or ["gcc"],
        backends=["cpu", "cuda-sm90"] if "cuda" in script else ["cpu"],
        with_matrix="harness init" not in script,
        with_gtest=bool(SLOW.search(script)) or "--filter" in script,
    )
    if "harness export" in script or "--base" in script:
        commit(reader.project)
    if SCHEDULER in script:
        script = script.replace(SCHEDULER, request.getfixturevalue("scheduler"))
    assert not re.search(r"--cluster (?!tcp://127\.0\.0\.1:)", script), "It would leave this host."
    if NEEDS_A_RUN.search(script.partition("\n")[0]):
        script = f"harness run\n{script}"
    # The cache is the user's own, and is not this test's to empty.
    script = script.replace("harness clean", "HARNESS_CACHE=~/cache harness clean")
    directory = (
        request.getfixturevalue("checkout") if IN_THE_CHECKOUT.search(example.text) else None
    )
    env = {}
    if script.startswith("cmake "):  # Without the harness, nothing installs GoogleTest.
        prefix = request.getfixturevalue("installed")("gtest")
        env = {"GTest_ROOT": prefix, "LDFLAGS": f"-L{prefix}/lib -Wl,-rpath,{prefix}/lib"}
    reader.shell(script, cwd=directory, **env)


@pytest.mark.slow
def test_the_first_example_needs_only_python(reader, checkout, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    path = f"{tmp_path / 'venv/bin'}:/usr/bin:/bin"
    # pip has its settings in the real home.
    script = examples("sh")[0].text.replace("~", str(reader.home)).replace(" && ", "\n")
    reader.begin(with_matrix=False, with_gtest=True)
    reader.shell(script, cwd=checkout, PATH=path, PYTHONPATH="", HOME=environment()["HOME"])
    assert [*checkout.glob("reports/latest/index.html"), *reader.project.glob("reports/latest")]


@pytest.mark.parametrize("example", examples("python"), ids=str)
def test_python_runs(example, reader):
    if example.text.startswith(">>>"):
        test = doctest.DocTestParser().get_doctest(example.text, {"harness": harness}, "", None, 0)
        assert doctest.DocTestRunner().run(test).failed == 0
    elif "harness.nox" in example.text:
        write(reader.begin().project / "noxfile.py", example.text)
        assert "- build-cpu " in reader.shell("nox -l")
    else:
        write(reader.begin().home / "example.py", example.text)
        assert " passed " in reader.shell("python ~/example.py")


@pytest.mark.parametrize("example", examples("cpp"), ids=str)
def test_cpp_compiles(example, gcc, tmp_path):
    fuser, text = ROOT / "examples/fuser", example.text
    if example.page.parent == fuser:
        generate = [sys.executable, fuser / "tools/generate_ops.py", fuser / "ops.json"]
        subprocess.run([*generate, write(tmp_path / "fuser/ops.h", "")], check=True)
        headers = "".join(f'#include "{each}"\n' for each in fuser.glob("include/fuser/*.h"))
        text = f"{headers}int main() {{\n{text}}}\n"
    flags = ["-std=c++20", "-fsyntax-only", f"-I{fuser / 'include'}", f"-I{tmp_path}"]
    subprocess.run([gcc["cxx"], *flags, write(tmp_path / "example.cpp", text)], check=True)
