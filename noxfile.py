"""The matrix sessions, and this project's own checks. Only nox has to be installed."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))

from harness.nox import sessions

nox.needs_version = ">=2025.2.9"
nox.options.reuse_venv = "yes"

sessions("matrices")

BENCHMARKS = (
    "bisection",
    "builds",
    "checks",
    "edits",
    "gpu_sharing",
    "history",
    "kernel_record",
    "limits",
    "page",
    "pairwise",
    "planning",
    "verdicts",
    "views",
    "runners",
)


def install(session: nox.Session, group: str, *flags: str) -> None:
    """Install the harness and one dependency group. The flags go to pip."""
    tools = nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), group)
    session.install(*flags, "-e", ".[cluster,compare]", *tools)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the harness's own tests."""
    install(session, "test")
    session.run("pytest", "-n", "auto", "--dist", "worksteal", *session.posargs)


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """Run the tests that take long, or need large toolchains or Wine."""
    install(session, "test")
    session.run("pytest", "-m", "slow", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types and the order of imports between packages."""
    install(session, "lint", "--no-compile")  # Most packages are only read, for their types.
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy", "--strict")
    for platform in ("win32", "darwin"):
        session.run("mypy", "--strict", f"--platform={platform}", "harness")
    session.run("lint-imports")


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Run the benchmarks, or the one that is named."""
    install(session, "bench")
    chosen = [word for word in session.posargs[:1] if word in BENCHMARKS]
    for name in chosen or (BENCHMARKS[-1:] if session.posargs else BENCHMARKS):
        session.run("python", "-m", f"benchmarks.{name}", *session.posargs[len(chosen) :])


@nox.session(default=False)
def differential(session: nox.Session) -> None:
    """Change random projects 500 times, and compare each run with a fresh plain build."""
    install(session, "test")
    session.chdir("tests")
    session.run("python", "-m", "differential.run", *session.posargs)


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Fuzz each parser, or those named, for 30 s. Flags go to libFuzzer."""
    session.install("-e", ".", "atheris>=3")
    flags = [word for word in session.posargs if word.startswith("-")]
    finds = Path(session.create_tmp()).resolve()
    session.chdir("tests")
    command = ("python", "-m", "fuzz.run")
    named = [word for word in session.posargs if word not in flags]
    for name in named or str(session.run(*command, silent=True, stderr=None)).split():
        session.run(*command, name, "-max_total_time=30", f"-artifact_prefix={finds}/", *flags)


@nox.session(default=False)
def corpus(session: nox.Session) -> None:
    """Run eight of Debian's projects, and compare with a serial ctest."""
    session.install("-e", ".")
    session.run("python", "-m", "corpus", *session.posargs)


@nox.session(default=False)
def torch(session: nox.Session) -> None:
    """Run the tests that need a CUDA build of torch, which is several GB."""
    install(session, "test")
    session.install("torch")
    session.run("pytest", "tests/end_to_end/test_torch.py", *session.posargs)
