import shutil
from contextlib import ExitStack

from harness.system.locks import try_lock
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
