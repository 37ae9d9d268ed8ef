import json
import re
import shutil
import subprocess

import pytest
import yaml

from support import HARNESS, ROOT, environment, harness, project, show, wrapper, write

MIXED = """
[axes]
compiler = ["gcc9", "gcc14", "msvc", "appleclang"]
backend = ["cpu", "cuda-sm90", "hip-gfx942"]
[[runner]]
when = { backend = "cuda" }
labels = ["self-hosted", "it's: #1"]
[[runner]]
when = { backend = "cuda", compiler = "gcc" }
image = "nvidia/cuda:13.0.0-devel-ubuntu24.04"
"""
ODD = "ODD=a b'\"$(touch struck)`touch struck`: #"


def exported(*arguments, **more):
    done = harness("export", *arguments, **more)
    assert done.returncode == 0, done.stderr
    return done


def test_runners_follow_the_rules_and_not_the_host(matrix_file):
    done = exported("github", matrix_file(MIXED), "--json", PATH="")
    jobs = {
        job["cells"].replace("cxxdefault-", ""): job for job in json.loads(done.stdout)["include"]
    }
    assert len(jobs) == 9
    labels = ["self-hosted", "it's: #1"]
    expected = {
        "gcc14-cpu": (["ubuntu-latest"], False, False),
        "msvc-cpu": (["windows-latest"], False, False),
        "appleclang-cpu": (["macos-latest"], False, False),
        "gcc14-cuda-sm90": (labels, True, False),
        "msvc-cuda-sm90": (labels, False, False),
        "gcc14-hip-gfx942": (["ubuntu-latest"], False, True),
    }
    found = {id: (j["runner"], bool(j["image"]), j["build_only"]) for id, j in jobs.items()}
    assert {id: found[id] for id in expected} == expected
    assert "build but do not test 3 cells" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "most"), [(["github"], 256), (["gitlab"], 200), (["github", "--max-jobs=7"], 7)]
)
def test_cells_beyond_the_limit_share_jobs(matrix_file, arguments, most):
    values = [f"{'long' * 35}{number}" for number in range(150)]
    file = matrix_file(f"[axes]\ncompiler = ['gcc', 'msvc']\nkind = {values}")
    jobs = json.loads(exported(*arguments, file, "--json").stdout)["include"]
    assert len({job["name"] for job in jobs}) == len(jobs) == most
    assert max(len(job["name"]) for job in jobs) <= 100
    ids = [(id, job["system"]) for job in jobs for id in job["cells"].split(",")]
    assert len(set(ids)) == len(ids) == 300
    assert all(id.startswith("msvc") == (system == "windows") for id, system in ids)


def test_the_workflow_passes_actionlint(installed, matrix_file, tmp_path):
    exported("github", ROOT / "matrices/nightly.toml", "--pairwise", cwd=tmp_path)
    flags = ["-D", ODD, "--fail-on-new", "--install", ".", "-k", "*cpu", "-k", "gcc*"]
    exported("github", matrix_file(MIXED), *flags, cwd=tmp_path)
    files = sorted(tmp_path.glob(".github/workflows/*.yml"))
    assert [file.stem for file in files] == ["matrix", "nightly"]
    config = write(tmp_path / "config.yml", 'self-hosted-runner: {labels: ["it\'s: #1"]}')
    command = [installed("actionlint") / "bin/actionlint", "-config-file", config, *files]
    done = subprocess.run(
        [*command[:1], "-shellcheck=", *command[1:]], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_only_an_unedited_export_is_replaced(matrix_file, tmp_path):
    path = tmp_path / ".gitlab-ci.yml"
    assert "Set HARNESS_REQUIREMENT" in exported("gitlab", matrix_file(), cwd=tmp_path).stdout
    exported("gitlab", matrix_file(MIXED), cwd=tmp_path)
    assert "saas-windows" in path.read_text()
    assert yaml.safe_load(path.read_text())["matrix gcc14-cxxdefault-cuda-sm90"]["tags"][1]
    edited = write(path, path.read_text() + "mine: {script: [make]}\n").read_text()
    done = harness("export", "gitlab", matrix_file(), cwd=tmp_path)
    assert (done.returncode, path.read_text()) == (2, edited)


@pytest.mark.parametrize(
    ("text", "flags", "error"),
    [
        ("[[runner]]\nlabels = '${{ secrets.A }}'", [], "would evaluate the ${{"),
        ("[[runner]]\nlabel = 'a'", [], "Did you mean 'labels'?"),
        ("[[runner]]\nsystem = 'window'", [], "Did you mean 'windows'?"),
        ("", ["-D", "A=1\n2"], "control characters"),
        ("", ["-D", "API_TOKEN=hunter22"], "API_TOKEN=*** would put a secret"),
        ("", ["--install", "git+https://a:b@example.invalid/h"], "credentials"),
        ("", ["--schedule", "nightly"], "not a cron expression"),
        (MIXED, ["--max-jobs", "2"], "kinds of runner"),
        ("", ["--compiler", "gcc9"], "every cell is excluded"),
    ],
)
def test_what_cannot_be_exported_is_refused(matrix_file, tmp_path, text, flags, error):
    done = harness("export", "github", matrix_file(text), *flags, cwd=tmp_path)
    assert (done.returncode, error in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / ".github").exists()


def github_scripts(top):
    """Of each job, the last too, but for the install: the script and its variables."""
    jobs = yaml.safe_load((top / ".github/workflows/m.yml").read_text())["jobs"]
    rows = jobs["cells"]["strategy"]["matrix"]["include"]
    for job, row in [*((jobs["cells"], row) for row in rows), (jobs["report"], {})]:
        steps = [step for step in job["steps"] if "pip" not in step.get("run", "pip")]
        env = {}
        for name, text in (pair for step in steps for pair in step.get("env", {}).items()):
            key, word = re.fullmatch(
                r"\$\{\{ matrix\.(\w+)(?: && '(.+)' \|\| '')? }}", text
            ).groups()
            env[name] = (word if row[key] else "") if word else row[key]
        yield "\n".join(step["run"] for step in steps), env


def gitlab_scripts(top):
    for name, job in yaml.safe_load((top / ".gitlab-ci.yml").read_text()).items():
        if not name.startswith("."):
            yield "\n".join(job["script"]), {}


@pytest.mark.parametrize(("service", "excluded"), [("github", 0), ("gitlab", 3)])
def test_the_jobs_really_run_through_to_the_merge(tmp_path, service, excluded):
    top = project(tmp_path / "top", 'add_test(NAME one COMMAND test -n "${ODD}")', languages="NONE")
    write(
        top / "m.toml",
        """
        project.source = "."
        axes.kind = ["a", "b", "c"]
        include = [{ cell = { compiler = "gcc12", std = 26 } }]
        exclude = [{ when.kind = "c" }]
        runner = [{ when.kind = "b", build_only = true }]
        """,
    )
    exported(service, "m.toml", "-D", ODD, "--offline", cwd=top)
    path = f"{wrapper(tmp_path / 'bin/harness', *HARNESS).parent}:{environment()['PATH']}"

    def job(script, env):
        env = environment(**env, PATH=path, GITHUB_WORKSPACE=top)
        return subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], cwd=top, env=env
        ).returncode

    *cells, last = {"github": github_scripts, "gitlab": gitlab_scripts}[service](top)
    assert [job(*each) for each in cells] == [0, 0, excluded]
    assert job(*last) == 0
    report = top / "harness-ci/report"
    merged = show(report)
    assert [c["status"] for c in merged["cells"]] == ["passed", "built", "excluded", "excluded"]
    assert (merged["strict"], ODD in merged["command"]) == (True, True)
    assert not (top / "struck").exists()
    assert (report / "junit/part-1.xml").exists() == (service == "gitlab")

    shutil.rmtree(top / "harness-ci/runs/2")
    assert job(*last) == 4
    merged = show(report)
    assert "kind_b" in merged["errors"][0]
    assert merged["changes"] is not None
