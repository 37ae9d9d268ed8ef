import json
import re
from itertools import combinations

import pytest
import yaml
from jsonschema import Draft7Validator

from ci_services import expand, gitlab_jobs, gitlab_rule, gitlab_variables
from support import ROOT, capture, commit, harness, project, write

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


EVERY_KEY = r"""
[axes]
compiler = ["gcc14", "msvc", "appleclang"]
backend = ["cpu", "cuda-sm90", "hip-gfx942", "sycl"]
[[runner]]
when = { compiler = "gcc" }
setup = ["sudo apt-get update", "if true; then\n\techo \"it's: #1\" $HOME `id` {{ a }} << b\nfi"]
[[runner]]
when = { compiler = "msvc" }
setup = "choco install doxygen"
checkout = { submodules = false, history = true }
[[runner]]
when = { backend = "cuda", compiler = "gcc" }
image = "nvidia/cuda:13.0.0-devel-ubuntu24.04"
checkout = { tags = true, lfs = true }
test_on = { labels = ["self-hosted", "it's: #1"], container_options = "--shm-size=2g" }
[[runner]]
when = { backend = "hip", compiler = "gcc" }
labels = "self-hosted"
image = "rocm/dev-ubuntu-24.04:6.4"
container_options = ["--ipc=host"]
[[runner]]
when = { backend = "sycl", compiler = "gcc" }
test_on = { labels = "self-hosted", setup = "sycl-ls" }
"""
ONE_FOR_ALL = """
[[runner]]
labels = "self-hosted"
image = "ubuntu:22.04"
setup = "./prepare.sh"
container_options = "--network=host"
checkout = { history = false, tags = false, lfs = false }
"""
TRIGGERS = [
    [f"--on={name}" for name in chosen]
    for size in range(4)
    for chosen in combinations(("pull-request", "push", "schedule"), size)
]


def every_export(service, matrix_file, directory):
    """Export every combination of triggers, with every key of a runner and with none."""
    odd = ["-D", ODD, "--fail-on-new", "--install", ".", "-k", "*cpu", "-k", "gcc*"]
    cases = [(text, on) for text in (EVERY_KEY, "") for on in TRIGGERS]
    cases += [(ONE_FOR_ALL, [*TRIGGERS[-1], "--branch", "release/*"]), (EVERY_KEY, odd)]
    cases += [("[[runner]]\nsystem = 'windows'", TRIGGERS[-1])]
    files = [directory / f"{number}.yml" for number in range(len(cases) + 1)]
    for file, (text, flags) in zip(files, cases, strict=False):
        exported(service, matrix_file(text), *flags, "-o", file, cwd=directory)
    exported(service, ROOT / "matrices/nightly.toml", "-o", files[-1], cwd=ROOT)
    return files


def test_the_workflows_pass_actionlint_and_zizmor(installed, matrix_file, tmp_path):
    files = [*every_export("github", matrix_file, tmp_path), *ROOT.glob(".github/workflows/*")]
    config = write(tmp_path / "config.yml", 'self-hosted-runner: {labels: ["it\'s: #1"]}')
    actionlint = [installed("actionlint") / "bin/actionlint", "-config-file", config]
    shellcheck = installed("shellcheck") / "bin/shellcheck"
    # The scripts are the same whatever the triggers are.
    for linter, chosen in (("", files), (shellcheck, [files[7], *files[15:18]])):
        done = capture([*actionlint, f"-shellcheck={linter}", *chosen])
        assert (done.returncode, done.stdout + done.stderr) == (0, "")
    zizmor = [installed("zizmor") / "bin/zizmor", "--offline", "--strict-collection"]
    done = capture([*zizmor, "--format=json", *files])
    assert (done.returncode, json.loads(done.stdout)) == (0, []), done.stderr


def test_the_pipelines_fit_gitlabs_schema(installed, matrix_file, tmp_path):
    (schema,) = installed("check-jsonschema").glob("lib/python3.??/**/vendor/gitlab-ci.json")
    validator = Draft7Validator(json.loads(schema.read_text("utf-8")))
    assert not validator.is_valid({"job": {"script": "a", "cache": {"policy": "keep"}}})
    for file in every_export("gitlab", matrix_file, tmp_path):
        validator.validate(yaml.safe_load(file.read_text()))
        jobs = gitlab_jobs(file)
        validator.validate(jobs)
        for job in jobs.values():
            assert len(job["cache"]) <= 4
            assert {*job.get("needs", ()), *job.get("dependencies", ())} <= jobs.keys()


EVENTS = {
    "pull-request": ("pull_request", "merge_request_event"),
    "push": ("push", "push"),
    "schedule": ("schedule", "schedule"),
}


@pytest.mark.parametrize("flags", TRIGGERS, ids=" ".join)
def test_only_the_chosen_events_start_a_run(matrix_file, tmp_path, flags):
    chosen = [flag.removeprefix("--on=") for flag in flags] or ["schedule"]
    workflow = yaml.safe_load(exported("github", matrix_file(), *flags, "-o", "-").stdout)
    assert workflow["on"].keys() == {"workflow_dispatch", *(EVENTS[name][0] for name in chosen)}
    assert ("concurrency" in workflow) == (chosen != ["schedule"])
    exported("gitlab", matrix_file(), *flags, cwd=tmp_path)
    for job in gitlab_jobs(tmp_path / ".gitlab-ci.yml").values():
        assert [n for n in EVENTS if gitlab_rule(job, gitlab_variables(EVENTS[n][1]))] == chosen
        assert gitlab_rule(job, gitlab_variables("web"))


def test_a_push_cancels_the_older_run_of_its_branch_and_no_nightly(matrix_file, tmp_path):
    flags = [matrix_file(), *TRIGGERS[-1], "--branch", "main", "--branch", "release/*"]
    workflow = yaml.safe_load(exported("github", *flags, "-o", "-").stdout)
    assert workflow["on"]["push"] == {"branches": ["main", "release/**"]}
    assert workflow["concurrency"]["cancel-in-progress"] is True
    runs = [("push", "main"), ("push", "other"), ("pull_request", "1"), ("pull_request", "2")]
    runs += [("schedule", "main"), ("workflow_dispatch", "main")]
    groups = [
        expand(
            workflow["concurrency"]["group"], {"github": {"event_name": e, "ref": r, "run_id": n}}
        )
        for n, (e, r) in enumerate(runs * 2, 100)
    ]
    assert [groups.count(group) for group in groups[:6]] == [2, 2, 2, 2, 1, 1]

    exported("gitlab", *flags, "-o", file := tmp_path / "gitlab.yml")
    policy = yaml.safe_load(file.read_text())["workflow"]["auto_cancel"]
    assert policy == {"on_new_commit": "interruptible"}
    for job in gitlab_jobs(file).values():

        def is_cancelled(source, branch="main", job=job, **more):
            rule = gitlab_rule(job, gitlab_variables(source, branch) | more)
            return rule and (job | rule)["interruptible"]

        sources = ("push", "merge_request_event", "schedule", "web")
        assert [*map(is_cancelled, sources)] == [True, True, False, False]
        assert [is_cancelled("push", b) for b in ("release/1.x", "mainly", None)] == [
            True,
            None,
            None,
        ]
        assert is_cancelled("push", "release/1.x", CI_OPEN_MERGE_REQUESTS="a!1") is None
        assert is_cancelled("push", CI_OPEN_MERGE_REQUESTS="a!1") is True


def entries(*arguments, **more):
    jobs = json.loads(exported("github", *arguments, "--json", **more).stdout)["include"]
    return {job["cells"].replace("cxxdefault-", ""): job for job in jobs}


def test_a_container_that_tests_gets_its_gpus(matrix_file):
    def options(rule, backends="'cpu', 'cuda-sm90', 'hip-gfx942', 'sycl'"):
        file = matrix_file(f"[axes]\nbackend = [{backends}]\n[[runner]]\nimage = 'a:1'\n{rule}")
        jobs = entries(file).values()
        return [(job["test_on"] or job)["container_options"] for job in jobs]

    amd = "--device /dev/kfd --device /dev/dri --group-add video"
    gpus = ["", "--gpus all", amd, "--device /dev/dri"]
    assert options("labels = 'own'") == options("test_on.labels = 'own'") == gpus
    assert options("") == options("labels = 'own'\nbuild_only = true") == [""] * 4
    assert options("build_only = false", "'sycl'") == [""]
    own = "labels = 'own'\ncontainer_options = "
    assert options(f"{own}'--ipc=host'", "'cuda-sm90'") == ["--ipc=host --gpus all"]
    assert options(f"{own}'--gpus device=1'", "'cuda-sm90'") == ["--gpus device=1"]


def test_rules_add_up_and_a_test_runner_takes_the_builds_container(matrix_file):
    jobs = entries(matrix_file(EVERY_KEY + "[[runner]]\nwhen.backend = 'cuda'\nsetup = 'last'"))
    cuda, sycl = jobs["gcc14-cuda-sm90"], jobs["gcc14-sycl"]
    assert cuda["setup"].startswith("sudo apt-get update\n") and cuda["setup"].endswith("fi\nlast")
    assert [cuda["test_on"][key] for key in ("image", "setup")] == [cuda["image"], cuda["setup"]]
    assert (cuda["runner"], cuda["container_options"]) == (["ubuntu-latest"], "")
    assert (sycl["test_on"]["image"], sycl["test_on"]["setup"]) == ("", "sycl-ls")
    keys = ("history", "tags", "lfs", "submodules")
    assert [cuda[key] for key in keys] == [True] * 4
    assert [jobs["msvc-cpu"][key] for key in keys] == [True, False, False, False]


def test_a_hosted_label_says_which_system_it_is_and_that_it_has_no_gpu(matrix_file):
    text = (
        "[axes]\nbackend = ['cpu', 'cuda-sm90']\n[[runner]]\nlabels = 'windows-2022'\nimage = 'a:1'"
    )
    found = [
        (j["system"], j["image"], j["build_only"]) for j in entries(matrix_file(text)).values()
    ]
    assert found == [("windows", "", False), ("windows", "", True)]


def test_a_test_job_counts_towards_the_limit(matrix_file):
    file = matrix_file("[axes]\nkind = ['a', 'b', 'c']\n[[runner]]\ntest_on.labels = 'gpu'")
    assert [len(entries(file, "--max-jobs", most)) for most in (2, 5, 6)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("cmake", "files", "expected"),
    [
        ("execute_process(COMMAND ${GIT_EXECUTABLE}\n  describe --tags)", {}, "history tags"),
        ("execute_process(COMMAND git -C . rev-list --count HEAD)", {}, "history"),
        (
            "add_custom_target(v COMMAND ${CMAKE_COMMAND} -P ${DIR}/version.cmake)",
            {"cmake/version.cmake": "execute_process(COMMAND /usr/bin/git describe)"},
            "history tags",
        ),
        ("", {"m.toml": "step = [{ name = 'a', run = ['git', 'tag', '-l'] }]"}, "history tags"),
        (
            "",
            {
                "m.toml": "step = [{ name = 'a', run = ['sh', 'ci/v'] }]",
                "ci/v": "v=$(git describe)",
            },
            "history tags",
        ),
        ("", {"data/.gitattributes": "*.bin filter=lfs -text"}, "lfs"),
        ("git_describe(V)", {"m.toml": "runner = [{ checkout.tags = false }]"}, ""),
        (
            "# git describe\nmessage(STATUS git tag)\nexecute_process(COMMAND git log -1)\n"
            "FetchContent_Declare(a GIT_REPOSITORY a.git GIT_TAG tag)",
            {"release.sh": "git describe"},
            "",
        ),
    ],
)
def test_a_project_gets_what_it_asks_git_for(tmp_path, cmake, files, expected):
    top = project(tmp_path, cmake)
    for name, text in {
        **files,
        "m.toml": f"project.source = '.'\n{files.get('m.toml', '')}",
    }.items():
        write(top / name, text)
    commit(top)
    (job,) = entries("m.toml", cwd=top).values()
    assert [key for key in ("history", "tags", "lfs") if job[key]] == expected.split()


@pytest.mark.parametrize("service", ["github", "gitlab"])
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (
            "[axes]\ncompiler = ['gcc', 'mingw']",
            "test 1 cell (mingw-cxxdefault-cpu), because it lacks Wine",
        ),
        ("[axes]\nbackend = ['cpu', 'hip-gfx90a']", "hip-gfx90a), because it lacks ROCm"),
        ("[axes]\ncompiler = ['gcc', 'msvc']\nbackend = ['cpu', 'sycl']", "both msvc and SYCL"),
        (
            "[axes]\ncompiler = 'msvc'\n[[runner]]\nsystem = 'linux'",
            "msvc is not available on linux",
        ),
        ("[axes]\nbackend = 'cuda-native'", "takes its architecture from a GPU"),
        ("[axes]\nbackend = 'cuda-sm90'\n[[runner]]\nbuild_only = false", "it has no GPU"),
        ("[axes]\ncompiler = '/usr/bin/aarch64-linux-gnu-g++'", "g++-aarch64-linux-gnu"),
        ("[[override]]\noptions.vector_isa = 'sve'", "needs an aarch64 processor"),
        ("[[override]]\noptions.vector_isa = 'amx'", "processors have amx"),
        ("[dependencies.torch]\npython = 'torch'", "pip install torch"),
        ("[[step]]\nname = 'a'\nrun = ['cppcheck']", "lacks cppcheck"),
        ("[[step]]\nname = 'a'\nrun = ['sh', '-ec', 'cd a && valgrind ./b']", "lacks valgrind"),
        ("[[override]]\ndefines.CMAKE_CXX_CPPCHECK = ['cppcheck', '-q']", "lacks cppcheck"),
        ("[[override]]\ndefines.CMAKE_PROJECT_TOP_LEVEL_INCLUDES = 'conan.cmake'", "lacks Conan"),
        ("[[override]]\ndefines.CMAKE_TOOLCHAIN_FILE = '/scripts/vcpkg.cmake'", "lacks vcpkg"),
        (
            "[[tests]]\nlauncher = 'mpirun'\n[[runner]]\ntest_on.labels = 'ubuntu-24.04'",
            "test_on.setup",
        ),
    ],
)
def test_the_lines_that_an_export_gives_close_the_gap(matrix_file, service, text, problem):
    def advice(text):
        said = exported(service, matrix_file(text), "--json").stderr
        found = re.findall(r"(?m)^warning: .* cannot .*\n((?:(?!note|warning).*\n)+)", said)
        return said, found

    said, (rule,) = advice(text)
    assert problem in said
    assert advice(f"{text}\n{rule}")[1] == []


def test_an_export_names_a_required_package_unless_the_matrix_provides_it(matrix_file, tmp_path):
    body = "find_package(MPI REQUIRED)\nfind_package(Boost)\n"
    body += "if(A)\nfind_package(TBB REQUIRED)\nendif()"
    source = project(tmp_path / "source", body)

    def said(text):
        return exported("github", matrix_file(text, source), "--json").stderr

    assert re.findall(r"lacks (\w+)", said("")) == ["MPI"]
    assert said("[dependencies.m]\nconda = 'openmpi'") == ""
    assert said("[[runner]]\nlabels = 'own'").startswith("note: own needs MPI to build 1 cell")


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("setup = 'apt-get install -y a'", "Write `sudo apt-get`"),
        ("image = 'debian:12'\nsetup = 'apt-get install -y a'", "no lists of packages"),
        ("system = 'macos'\nsetup = 'sudo apt-get update'", "which only Linux has"),
        ("container_options = '--ipc=host'", "have no effect"),
        ("test_on.labels = 'gpu'", "a C library at least as new"),
    ],
)
def test_an_export_warns_of_a_rule_that_will_not_work(matrix_file, rule, warning):
    assert warning in exported("github", matrix_file(f"[[runner]]\n{rule}"), "--json").stderr


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_the_bundled_nightly_lacks_nothing_on_its_runners(service):
    arguments = ["matrices/nightly.toml", "--install", ".", "-o", "-"]
    said = exported(service, *arguments, cwd=ROOT).stderr
    (only,) = re.findall(r"(?m)^(?:note|warning).*", said)
    assert "build but do not test" in only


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
        ("", ["--on", "push", "--schedule", "1 2 * * *"], "Add --on schedule"),
        ("", ["--branch", "main"], "Add --on push"),
        ("", ["--on", "push", "--branch", "a b"], "is not a branch"),
        ("", ["--on", "tag"], "is not one of"),
        ("[[runner]]\nsetup = 'echo ${{ github.head_ref }}'", [], "would evaluate the ${{"),
        ("[[runner]]\nsetup = true", [], "is not a command"),
        ("[[runner]]\ncontainer_options = '-e \"a'", [], "unfinished quote"),
        ("[[runner]]\ncheckout.tag = true", [], "Did you mean 'tags'?"),
        ("[[runner]]\ntest_on.image = 'a'", [], "'labels' is missing"),
        ("[[runner]]\ntest_on.labels = 'a'\nbuild_only = true", [], "Remove one"),
        ("", ["--compiler", "gcc9"], "every cell is excluded"),
    ],
)
def test_what_cannot_be_exported_is_refused(matrix_file, tmp_path, text, flags, error):
    done = harness("export", "github", matrix_file(text), *flags, cwd=tmp_path)
    assert (done.returncode, error in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / ".github").exists()
