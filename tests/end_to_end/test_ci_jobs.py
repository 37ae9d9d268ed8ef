"""The commands of exported jobs are run, each in a fresh clone with its caches and artifacts."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from ci_services import Github, Gitlab
from support import (
    HARNESS,
    commit,
    environment,
    git,
    harness,
    needs_linux,
    project,
    script,
    show,
    wrapper,
    write,
)

pytestmark = needs_linux("the shell and the tools of a Linux runner")
ODD = "ODD=a b'\"$(touch struck)`touch struck`: #"
HISTORY, OBJECTS = "harness-ci/history.sqlite", "harness-ci/cache/ccache"


@dataclass
class Repository:
    name: str
    top: Path
    service: Github | Gitlab

    def export(self, matrix, *flags):
        write(self.top / "m.toml", f'project.source = "."\n{matrix}')
        done = harness(
            "export", self.name, "m.toml", *flags, "--offline", "-o", "ci.yml", cwd=self.top
        )
        assert done.returncode == 0, done.stderr

    def run(self, event="schedule", **more):
        """Commit and run. Return the jobs, and the merged results."""
        commit(self.top)
        requests = {"github": "pull_request", "gitlab": "merge_request_event"}
        event = requests[self.name] if event == "request" else event
        jobs = [*self.service.run(self.top / "ci.yml", event, **more).values()]
        report = jobs[-1].workspace / "harness-ci/report"
        assert report.exists(), [job.output for job in jobs]
        return jobs, show(report)


@pytest.fixture(params=["github", "gitlab"])
def repository(request, tmp_path):
    path = f"{wrapper(tmp_path / 'bin/harness', *HARNESS).parent}:{environment()['PATH']}"
    kind = {"github": Github, "gitlab": Gitlab}[request.param]
    service = kind(tmp_path / "top", tmp_path / "ci", environment(PATH=path))
    return Repository(request.param, tmp_path / "top", service)


def codes(jobs):
    return [job.code for job in jobs]


def statuses(merged):
    return [cell["status"] for cell in merged["cells"]]


def test_the_jobs_are_set_up_and_run_through_to_the_merge(repository):
    body = """
        execute_process(COMMAND git describe --tags COMMAND_ERROR_IS_FATAL ANY
                        WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
        add_test(NAME one COMMAND test -n "${ODD}")
        add_test(NAME two COMMAND sh -c [[test "$(cat "$MADE")" = "it's #1"]])
    """
    top = project(repository.top, body, languages="NONE")
    commit(top)
    git(top, "tag", "v1")
    matrix = """
        axes.kind = ["a", "b", "c"]
        include = [{ cell = { compiler = "gcc12", std = 26 } }]
        exclude = [{ when.kind = "c" }]
        [[runner]]
        when.kind = "a"
        setup = ['export MADE="$PWD/../a b"', '''echo "it's #1" > "$MADE"''', "cd /"]
        [[runner]]
        when.kind = "b"
        build_only = true
    """
    repository.export(matrix, "-D", ODD)
    jobs, merged = repository.run()
    is_gitlab = repository.name == "gitlab"
    assert codes(jobs) == [0, 0, 3 * is_gitlab, 0], [job.output for job in jobs]
    assert statuses(merged) == ["passed", "built", "excluded", "excluded"]
    assert (merged["strict"], ODD in merged["command"]) == (True, True)
    assert not any((job.workspace / "struck").exists() for job in jobs)
    assert (jobs[-1].workspace / "harness-ci/report/junit/part-1.xml").exists() == is_gitlab

    jobs, merged = repository.run(lose="*kind_[ac]*")
    assert (jobs[-1].code, "kind_a" in merged["errors"][0]) == (4, True)
    assert merged["changes"]["since"] is not None
    # On GitHub this is also what is left of a cancelled run. GitLab cancels the last job too.
    assert (HISTORY in jobs[-1].saved) == is_gitlab


def test_a_setup_line_that_fails_stops_its_job(repository):
    project(repository.top, "", languages="NONE")
    repository.export("runner = [{ setup = ['false', 'touch reached'] }]")
    commit(repository.top)
    job, _ = repository.service.run(repository.top / "ci.yml").values()
    assert (job.code, (job.workspace / "reached").exists()) == (1, False)


def test_only_the_default_branch_writes_the_history_and_the_objects(repository, installed):
    repository.service.env["PATH"] = f"{installed('ccache')}/bin:{repository.service.env['PATH']}"
    body = """
        add_executable(a a.c b.c)
        add_test(NAME old COMMAND false)
        add_test(NAME new COMMAND a)
    """
    top = project(repository.top, body, languages="C")
    write(top / "a.c", "int b(void); const char *file = __FILE__; int main(void) { return b(); }")
    repository.export("", "--on=push", "--on=pull-request", "--fail-on-new")

    def run(event, returned, **more):
        write(top / "b.c", f"int b(void) {{ return {returned}; }}")
        (job, last), merged = repository.run(event, **more)
        compiled = show(job.workspace / "harness-ci/runs/1")["cells"][0]["compiled"]
        new = [change["binary"] for change in merged["changes"]["new_failures"]]
        saved = {*job.saved, *last.saved} & {HISTORY, OBJECTS}
        return last.code, new, sorted(Path(name).stem for name in compiled), saved

    assert run("push", 0) == (1, ["old"], ["a.c", "b.c"], {HISTORY, OBJECTS})
    for event, more in (("push", {"branch": "other"}), ("request", {})):
        assert run(event, 1, **more) == (1, ["new"], ["b.c"], set())
    assert run("request", 0) == (0, [], [], set())


def test_the_cache_keeps_only_the_objects_that_the_last_green_run_used(repository, installed):
    repository.service.env["PATH"] = f"{installed('ccache')}/bin:{repository.service.env['PATH']}"
    top = project(repository.top, "add_executable(a a.c b.c)\nadd_test(a a)", languages="C")
    write(top / "a.c", "int main(void) { return 0; }")
    repository.export("")
    found = []
    for value in (1, 2, 2):
        write(top / "b.c", f"int b = {value};")
        (job, _), merged = repository.run()
        kept = (job.workspace / OBJECTS).glob("?/?/" + "?" * 20 + "*")
        found.append((len(merged["cells"][0]["compiled"]), len([*kept])))
    assert found == [(2, 2), (1, 2), (0, 2)]
    # GitHub keeps each entry beside the older ones, so the same objects are not saved again.
    assert (OBJECTS in job.saved) == (repository.name == "gitlab")


@pytest.mark.parametrize("repository", ["gitlab"], indirect=True)
def test_a_merge_request_in_a_fork_compares_with_the_target_project(repository, server, tmp_path):
    repository.service.env["CI_API_V4_URL"] = server
    top = project(repository.top, "add_test(old false)", languages="NONE")
    repository.export("", "--on=push", "--on=pull-request", "--fail-on-new")
    repository.run("push")
    published = repository.service.directory / "artifacts/m report"
    project(top, "add_test(old false)\nadd_test(new false)", languages="NONE")
    repository.run("push", project="2")

    def new_failures():
        _, merged = repository.run("request", project="2")
        return sorted(change["binary"] for change in merged["changes"]["new_failures"])

    assert new_failures() == ["new", "old"]
    shutil.copytree(published, tmp_path / "served/projects/1/jobs/artifacts/main/raw")
    assert new_failures() == ["new"]
    assert "history.sqlite?job=m%20report" in (tmp_path / "requests").read_text()


def test_cells_are_built_on_one_runner_and_tested_on_another(repository, tmp_path):
    body = """
        if(BROKEN)
          message(FATAL_ERROR broken)
        endif()
        add_test(NAME one COMMAND sh -c [[test "$HAS_GPU" = yes]])
    """
    project(repository.top, body, languages="NONE")
    matrix = """
        axes.kind = ["good", "broken"]
        override = [{ when.kind = "broken", defines.BROKEN = true }]
        runner = [{ test_on = { labels = "gpu", setup = "export HAS_GPU=yes" } }]
    """
    repository.export(matrix)
    jobs, merged = repository.run()
    found = {job.name.partition("kind_")[2]: job.code for job in jobs[:-1]}
    assert found == {"good (build)": 0, "good (test)": 0, "broken (build)": 1, "broken (test)": 0}
    assert (jobs[-1].code, statuses(merged)) == (1, ["passed", "configure-failed"])

    # A cell whose test job is lost must not pass as built.
    jobs, merged = repository.run(lose="*good (test)")
    assert (jobs[-1].code, statuses(merged)) == (4, ["interrupted", "configure-failed"])


def test_a_build_job_that_is_red_still_hands_over_what_it_built(repository):
    project(repository.top, "include(${FILE})\nadd_test(one true)", languages="NONE")
    matrix = """
        project.defines.FILE = "CheckTypeSize"
        axes.kind = ["good", "broken"]
        override = [{ when.kind = "broken", defines.FILE = "Missing" }]
        runner = [{ test_on.labels = "gpu" }]
    """
    repository.export(matrix, "--max-jobs=2")
    jobs, merged = repository.run()
    assert (codes(jobs), statuses(merged)) == ([1, 1, 1], ["passed", "configure-failed"])


@pytest.mark.parametrize("repository", ["github"], indirect=True)
def test_an_archive_that_cannot_be_written_does_not_leave_its_cell_green(repository, tmp_path):
    real = (tmp_path / "bin/harness").rename(tmp_path / "harness")
    script(
        tmp_path / "bin/harness", f'case "$*" in pack*/1-build*) exit 2;; esac\nexec {real} "$@"'
    )
    project(repository.top, "add_test(one true)", languages="NONE")
    repository.export("axes.kind = ['a', 'b']\nrunner = [{ test_on.labels = 'gpu' }]")
    jobs, merged = repository.run()
    assert (codes(jobs), statuses(merged)) == ([4, 0, 2, 0, 4], ["interrupted", "passed"])


def test_steps_run_in_the_job_that_has_their_stage_and_a_failed_one_stops_no_test(repository):
    project(repository.top, "add_test(one true)", languages="NONE")
    matrix = """
        runner = [{ test_on = { labels = "gpu", setup = "export HAS_GPU=yes" } }]
        step = [
          { name = "lint", run = ["false"] },
          { name = "last", run = ["sh", "-c", 'test "$HAS_GPU" = yes'], after = "test" },
        ]
    """
    repository.export(matrix)
    jobs, merged = repository.run()
    verdicts = {test["binary"]: test["verdict"] for test in merged["cells"][0]["tests"]}
    assert verdicts == {"lint": "failed", "one": "passed", "last": "passed"}
    assert codes(jobs) == [1, 1, 1]
