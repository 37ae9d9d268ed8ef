"""The manual and the command line know the same commands and flags."""

import re
import subprocess
import sys
from types import SimpleNamespace

import click
import pytest

from harness.integrations.pytest import plugin
from manual import PAGES, commands, examples, inline, name_of, subcommand_of, subcommands
from support import ROOT

OTHER_PROGRAMS_FLAGS = {"--exclude", "--config", "--error-exitcode", "--lf", "--run_test"}
OTHER_PROGRAMS_FLAGS |= {"--coverage", "--static", "--benchmark", "--benchmark_filter"}
"""Long ones that the manual mentions without their program."""
OWN_SESSIONS = ("bench", "corpus", "differential", "lint", "slow", "tests", "torch")


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(--[a-z][\w-]*|-[a-zA-Z](?![\w-]))", text))


def flags_of(command):
    shown = [each for each in command.params if isinstance(each, click.Option) and not each.hidden]
    return [{*each.opts, *each.secondary_opts} for each in shown]


def mentions(*pages):
    return [code.content for page in pages for code in inline(page, "code_inline")]


def scripted():
    return [words for example in examples("sh") for words in commands(example.text)]


def as_harness(words):
    """What a command comes to, or None if it is not one of the harness's."""
    if words[0] == "harness":
        return words
    if words[0] in ("nox", "tox") and "--" in words and words[2] not in OWN_SESSIONS:
        rest = words[words.index("--") + 1 :]
        return ["harness", "triage" if words[2] == "triage" else "run", *rest]
    return None


@pytest.mark.parametrize("path", subcommands(), ids=" ".join)
def test_every_command_and_flag_is_in_the_manual(path):
    said = [*mentions(*PAGES), *map(" ".join, scripted())]
    assert any(text.startswith(" ".join(path)) for text in said)
    documented = flags_in(" ".join(said))
    assert [names for names in flags_of(subcommands()[path]) if not names & documented] == []


@pytest.mark.parametrize("example", examples("sh"), ids=str)
def test_the_command_line_takes_every_example(example):
    """Those too that this host cannot run."""
    for words in filter(None, map(as_harness, commands(example.text))):
        command, arguments = subcommand_of(words)
        try:
            context = command.make_context(words[0], arguments)
        except click.exceptions.Exit as ending:  # As for --version.
            assert ending.exit_code == 0
        else:
            assert not isinstance(context.command, click.Group), f"no such command: {words}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_flag_that_is_named_with_its_command_is_that_commands(page):
    for text in mentions(page):
        words = text.split()
        words = ["harness", *words] if ("harness", words[0]) in subcommands() else words
        if words := as_harness(words):
            command, rest = subcommand_of(words)
            assert flags_in(" ".join(rest).partition(" -- ")[0]) <= {"-h", "--help"}.union(
                *flags_of(command)
            ), text
            if isinstance(command, click.Group) and rest and rest[0].isalpha():
                assert rest[0].isupper(), f"no such command: {text}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_flag_that_is_named_alone_exists(page):
    known = {"--help", *OTHER_PROGRAMS_FLAGS}
    known.update(*(names for command in subcommands().values() for names in flags_of(command)))
    group = SimpleNamespace(addoption=lambda name, **_: known.add(name))
    plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group))
    for script in [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("corpus/*.py")]:
        known.update(re.findall(r'add_argument\(\s*"(--[\w-]+)', script.read_text("utf-8")))
    alone = {found[0] for text in mentions(page) if (found := re.match(r"--[a-z][\w-]*", text))}
    assert alone - known == set(), "If it is another program's, add it to OTHER_PROGRAMS_FLAGS."


def test_every_nox_session_that_is_named_exists():
    said = [*(text.split() for text in mentions(*PAGES)), *scripted()]
    lists = [re.search(r"\bnox -s((?: [a-z][\w+.-]*)+)", " ".join(words)) for words in said]
    names = {name for found in lists if found for name in found[1].split()}
    command = [sys.executable, "-m", "nox", "--list", "-s", *names]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"^\* (\S+)", done.stdout, re.MULTILINE)) == names


def test_the_page_benchmark_finds_the_writer_that_it_imports_by_name(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import page

    page.written("harness", page.SHAPES["tiny"], tmp_path / "page.html", weigh=False)
    assert "<html" in (tmp_path / "page.html").read_text()
