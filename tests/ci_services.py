"""Runs an exported workflow on this host, as GitHub Actions or GitLab CI would.

Each job gets a fresh clone, and nothing else but its caches and artifacts. Labels and images are
ignored. The harness is the one on PATH, unless `installs` is set.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

import yaml

DEFAULT_BRANCH = "main"


@dataclass
class Job:
    name: str
    workspace: Path
    code: int = 0
    output: str = ""
    saved: list = field(default_factory=list)
    """The paths that it wrote to a cache."""


def _copy(source, target):
    """Copy a file or a directory with its times. Toolchains are large, and never written to."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        copy = os.link if "toolchains" in (source.name, target.name) else shutil.copy2
        shutil.copytree(source, target, symlinks=True, copy_function=copy, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target)


@dataclass
class _Service:
    checkout: Path
    state: Path
    """The caches stay here from one run to the next."""
    env: dict = field(default_factory=lambda: dict(os.environ))
    installs: bool = False
    sets_up: bool = True
    same_path: bool = False
    echo: bool = False

    def _begin(self):
        self.number = len([*self.state.glob("run-*")]) + 1
        self.directory = self.state / f"run-{self.number}"
        self.directory.mkdir(parents=True)
        self.jobs = {}

    def _job(self, name):
        place = self.state / "workspace" if self.same_path else self.directory / str(len(self.jobs))
        shutil.rmtree(place, ignore_errors=True)
        (place / "temp").mkdir(parents=True)
        (place / self.checkout.name).mkdir()
        if self.echo:
            print(f"=== {name}", flush=True)
        self.jobs[name] = Job(name, place / self.checkout.name)
        return self.jobs[name]

    def _clone(self, job, depth, tags, submodules):
        flags = ["--depth", str(depth), *["--no-tags"] * (not tags)] if int(depth) else []
        flags += ["--recurse-submodules"] * submodules
        command = ["git", "-c", "protocol.file.allow=always", "-c", "advice.detachedHead=false"]
        command += ["clone", "-q", *flags, self.checkout.absolute().as_uri(), job.workspace]
        subprocess.run(command, check=True)

    def _shell(self, job, shell, script, env):
        streams = {} if self.echo else {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        env = {name: str(value) for name, value in {**self.env, **env}.items()}
        done = subprocess.run(
            [*shell, "-c", script],
            cwd=job.workspace,
            env=env,
            stdin=subprocess.DEVNULL,
            text=True,
            **streams,
        )
        job.output += done.stdout or ""
        return done.returncode


class Github(_Service):
    def run(self, file, event="schedule", branch=DEFAULT_BRANCH, only="*", lose=""):
        """Run the jobs whose names match `only`, and the last one. Those in `lose` never start."""
        workflow = yaml.safe_load(Path(file).read_text())
        assert event in workflow["on"], f"{event} does not start this workflow"
        self._begin()
        self.github = {
            "event_name": event,
            "ref": "refs/pull/1/merge" if event == "pull_request" else f"refs/heads/{branch}",
            "run_id": self.number,
            "run_attempt": 1,
            "workflow_ref": str(file),
            # A schedule's event need not describe the repository.
            "event": {}
            if event == "schedule"
            else {"repository": {"default_branch": DEFAULT_BRANCH}},
        }
        results = {}
        for id, spec in workflow["jobs"].items():
            failed = any(results[other] for other in spec.get("needs", ()))
            starts = holds(spec.get("if", "true"), {}, failed)
            results[id] = not starts
            for row in spec.get("strategy", {}).get("matrix", {}).get("include", [{}]) * starts:
                name = row.get("name", id)
                if row and (fnmatch(name, lose) or not fnmatch(name, only)):
                    results[id] = True
                else:
                    results[id] |= bool(self._run_job(self._job(name), workflow, spec, row))
        return self.jobs

    def _run_job(self, job, workflow, spec, row):
        temp = job.workspace.parent / "temp"
        context = {"matrix": row, "github": self.github, "runner": {"arch": "X64"}, "steps": {}}
        context |= {"vars": self.env, "workspace": job.workspace}
        files = {name: temp / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_ENV")}
        env = (
            workflow["env"]
            | spec.get("env", {})
            | files
            | {"GITHUB_WORKSPACE": job.workspace, "RUNNER_TEMP": temp}
        )
        for step in spec["steps"]:
            if not holds(step.get("if", "true"), context, bool(job.code)):
                continue
            for file in files.values():
                file.write_text("")
            if "uses" in step:
                given = {name: expand(v, context) for name, v in step.get("with", {}).items()}
                outputs = self._action(job, step["uses"].partition("@")[0], given)
            else:
                name = step.get("name", "")
                if (name.startswith("Install") and not self.installs) or (
                    name.startswith("Set up") and not self.sets_up
                ):
                    continue
                own = {name: expand(v, context) for name, v in step.get("env", {}).items()}
                shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail"]
                code = self._shell(job, shell, expand(step["run"], context), env | own)
                job.code = job.code or code
                outputs, more = (
                    dict(line.split("=", 1) for line in files[name].read_text().splitlines())
                    for name in ("GITHUB_OUTPUT", "GITHUB_ENV")
                )
                path = [*files["GITHUB_PATH"].read_text().splitlines(), (self.env | env)["PATH"]]
                env |= more | {"PATH": os.pathsep.join(path)}
            context["steps"][step.get("id")] = {"outputs": outputs}
        return job.code

    def _action(self, job, action, given):
        path, artifacts = job.workspace / given.get("path", ""), self.directory / "artifacts"
        scopes = [self.github["ref"], f"refs/heads/{DEFAULT_BRANCH}"]
        scopes = [self.state / "caches" / scope.replace("/", "_") for scope in scopes]
        match action.removeprefix("actions/"):
            case "checkout":
                tags, submodules = given.get("fetch-tags") == "true", given.get("submodules")
                self._clone(job, given.get("fetch-depth", 1), tags, submodules == "recursive")
            case "cache/restore":
                outputs = {"cache-primary-key": given["key"]}
                for scope in scopes:
                    for start in [given["key"], *given.get("restore-keys", "").split()]:
                        if found := sorted(scope.glob(f"{start}*"), key=os.path.getmtime):
                            _copy(found[-1] / "content", path)
                            return outputs | {"cache-hit": _text(found[-1].name == given["key"])}
                return outputs
            case "cache/save":
                if path.exists() and not (scopes[0] / given["key"]).exists():
                    _copy(path, scopes[0] / given["key"] / "content")
                    job.saved.append(given["path"])
            case "upload-artifact":
                if path.exists():
                    _copy(path, artifacts / given["name"])
            case "download-artifact":
                found = [*artifacts.glob(given.get("name") or given["pattern"])]
                for artifact in found:
                    _copy(artifact, path)
                job.code = job.code or int("name" in given and not found)
            case other:
                assert other == "setup-python", other
        return {}


def _text(value):
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def evaluate(expression, context, failed=False):
    """Return the value of one of GitHub's expressions."""

    def look_up(path):
        value = context
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def hash_files(pattern):
        files = sorted(context["workspace"].glob(pattern))
        return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest() if files else ""

    def translate(token):
        if token[0][0] == "'":
            return repr(token[0][1:-1].replace("''", "'"))
        words = {"&&": " and ", "||": " or ", "!": " not ", "true": "True", "false": "False"}
        return f"look_up({token[0]!r})" if "." in token[0] else words.get(token[0], token[0])

    functions = {"look_up": look_up, "hashFiles": hash_files, "format": str.format}
    functions |= {"always": lambda: True, "cancelled": lambda: False, "failure": lambda: failed}
    code = re.sub(r"'(?:[^']|'')*'|&&|\|\||!(?!=)|[A-Za-z_][\w.-]*", translate, expression)
    return eval(code.strip(), functions)


def expand(value, context):
    return re.sub(r"\$\{\{(.*?)}}", lambda each: _text(evaluate(each[1], context)), _text(value))


def holds(condition, context, failed):
    condition = condition.removeprefix("${{").removesuffix("}}")
    has_status = re.search(r"\b(always|cancelled|failure)\(", condition)
    return bool((has_status or not failed) and evaluate(condition, context, failed))


def gitlab_jobs(file):
    """Return a pipeline's jobs, each merged with what it extends."""
    document = yaml.safe_load(Path(file).read_text())

    def merge(under, over):
        both = isinstance(under, dict) and isinstance(over, dict)
        return under | {key: merge(under.get(key), v) for key, v in over.items()} if both else over

    def resolved(job):
        parents, whole = job.get("extends", []), {}
        for parent in [parents] if isinstance(parents, str) else parents:
            whole = merge(whole, resolved(document[parent]))
        return merge(whole, job)

    return {n: resolved(job) for n, job in document.items() if n[0] != "." and n != "workflow"}


def gitlab_variables(source, branch=DEFAULT_BRANCH, project="1"):
    """Return what GitLab predefines. The project 1 is the target of every merge request."""
    given = {"CI_PIPELINE_SOURCE": source, "CI_DEFAULT_BRANCH": DEFAULT_BRANCH}
    is_request = source == "merge_request_event"
    own = {"CI_MERGE_REQUEST_PROJECT_ID": "1"} if is_request else {"CI_COMMIT_BRANCH": branch}
    return given | own | {"CI_PROJECT_ID": project}


def gitlab_rule(job, variables):
    """Return the first of a job's rules that matches, if any."""

    def translate(token):
        if token[2]:
            return f"bool(re.search({token[2]!r}, {variables.get(token[1]) or ''!r}))"
        words = {"&&": "and", "||": "or", "null": "None"}
        return repr(variables.get(token[1])) if token[1] else words[token[0]]

    tokens = r"\$(\w+)(?: =~ /(\S+)/)?|&&|\|\||\bnull\b"
    return next((r for r in job["rules"] if eval(re.sub(tokens, translate, r["if"]))), None)


class Gitlab(_Service):
    def run(self, file, event="schedule", branch=DEFAULT_BRANCH, project="1", lose=""):
        self._begin()
        predefined = gitlab_variables(event, branch, project)
        for name, spec in gitlab_jobs(file).items():
            rule = gitlab_rule(spec, predefined)
            if not rule or fnmatch(name, lose):
                continue
            is_blocked = any(self.jobs[other].code for other in spec.get("needs", ()))
            if rule.get("when") == "always" or not is_blocked:
                self._run_job(self._job(name), spec, predefined, rule)
        return self.jobs

    def _run_job(self, job, spec, predefined, rule):
        env = predefined | {"CI_PROJECT_DIR": str(job.workspace)}

        def expand(text):
            return re.sub(r"\$\$|\$\{?(\w+)}?", lambda v: env[v[1]] if v[1] else "$", str(text))

        for name, value in (spec["variables"] | rule.get("variables", {})).items():
            env[name] = expand(value)
        submodules = env["GIT_SUBMODULE_STRATEGY"] == "recursive"
        self._clone(job, env.get("GIT_DEPTH", 1), False, submodules)
        caches = [(c, expand(c["policy"]), job.workspace / c["paths"][0]) for c in spec["cache"]]

        def stored(cache, key):
            is_protected = env.get("CI_COMMIT_BRANCH") == DEFAULT_BRANCH and not cache.get(
                "unprotect"
            )
            name = expand(key["prefix"] if isinstance(key, dict) else key)
            return self.state / "caches" / env["CI_PROJECT_ID"] / f"{name}-{is_protected}"

        for cache, policy, path in caches:
            places = (stored(cache, key) for key in [cache["key"], *cache.get("fallback_keys", ())])
            if "pull" in policy and (found := next(filter(Path.exists, places), None)):
                _copy(found / "content", path)
        for other in spec.get("needs") or spec["dependencies"]:
            if (self.directory / "artifacts" / other).exists():
                _copy(self.directory / "artifacts" / other, job.workspace)
        before = spec["before_script"]
        if not self.installs:
            before = [line for line in before if not re.search("python|REQUIREMENT|programs", line)]
            (job.workspace / "harness-ci/venv/bin").mkdir(parents=True)
            (job.workspace / "harness-ci/venv/bin/python").symlink_to(sys.executable)
        job.code = self._shell(job, ["sh", "-e"], "\n".join([*before, *spec["script"]]), env)
        status = {"CI_JOB_STATUS": "failed" if job.code else "success"}
        self._shell(job, ["sh", "-e"], "\n".join(spec["after_script"]), env | status)
        for cache, policy, path in caches:
            if "push" in policy and path.exists():
                shutil.rmtree(stored(cache, cache["key"]), ignore_errors=True)
                _copy(path, stored(cache, cache["key"]) / "content")
                job.saved.append(cache["paths"][0])
        for path in spec["artifacts"]["paths"]:
            if (job.workspace / path).exists():
                _copy(job.workspace / path, self.directory / "artifacts" / job.name / path)
