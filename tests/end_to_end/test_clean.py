import shutil
from contextlib import ExitStack

from harness.system.locks import try_lock
from quick import bare_project
from support import contents, harness, project, write

BODY = "add_library(any any.cpp)"


def test_clean_removes_only_what_the_harness_made(tmp_path):
    source, cache, work = project(tmp_path / "p", BODY, any="int any;"), tmp_path / "c", "work"

    def do(*arguments):
        done = harness(*arguments, cwd=tmp_path, HARNESS_CACHE=cache)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    build = ["run", "--source", source, "--offline", "--build-only"]
    do(*build)
    do(*build, "--work", work)
    (ours,), (elsewhere,) = cache.glob("work/*/host-*-cpu"), tmp_path.glob("work/host-*-cpu")
    installed = write(cache / "toolchains/gcc-0123456789ab/bin/g++", "")
    directories = (cache, tmp_path / work, ours.parent, *(p for p in cache.iterdir() if p.is_dir()))
    theirs = [write(directory / "mine" / "notes.txt", "mine") for directory in directories]
    shutil.copytree(elsewhere, tmp_path / "kept", symlinks=True)
    (tmp_path / work / "link").symlink_to(tmp_path / "kept")
    theirs += [*cache.glob("history/*.sqlite"), *tmp_path.glob("reports/*/junit.xml")]
    theirs += [tmp_path / work / "link/build", source / "any.cpp"]

    before = contents(tmp_path)
    assert "would remove" in do("clean", "--all", "--dry-run")
    assert contents(tmp_path) == before

    with ExitStack() as held:
        assert try_lock(elsewhere / ".lock", held)
        assert "in use" in do("clean", "--work", work)
    assert elsewhere.exists()
    do("clean", "--work", work)
    assert (elsewhere.exists(), ours.exists()) == (False, True)
    assert "nothing to remove" in do("clean", "--source", tmp_path)
    do("clean")
    assert (ours.exists(), installed.exists()) == (False, True)
    do("clean", "--all")
    assert not installed.exists()
    assert [path for path in theirs if not path.exists()] == []
    do(*build)


def test_clean_reports_removes_old_runs_and_nothing_of_the_users(tmp_path):
    source, reports = bare_project(tmp_path / "p", ""), tmp_path / "reports"
    build = ["run", "--source", source, "--offline", "--build-only"]
    harness(*build, cwd=tmp_path)
    latest = (reports / "latest").resolve()
    names = ["20200101-000000", "20200102-000000", "20200102-000000-2", "20200102-000000-10"]
    for name in (*names, "baseline"):
        shutil.copytree(latest, reports / name)
    notes = write(reports / names[0] / "notes.txt", "mine")
    foreign = write(reports / "20190101-000000/journal.jsonl", "mine")

    def left(*flags):
        assert harness("clean", *flags, cwd=tmp_path).returncode == 0
        return [name for name in names if (reports / name / "journal.jsonl").exists()]

    assert left("--source", source) == left("--reports", "--dry-run") == names
    assert left("--reports", "--keep", "2") == names[-1:]
    assert left("--reports") == []
    kept = {latest.name, "latest", "baseline", names[0], foreign.parent.name}
    assert {path.name for path in reports.iterdir()} == kept
    assert [*notes.parent.iterdir()] == [notes]
    assert harness("show", cwd=tmp_path).returncode == 0
