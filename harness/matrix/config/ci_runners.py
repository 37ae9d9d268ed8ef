"""Lists the keys of a `[[runner]]` rule, and reads one into its record."""

import re
import shlex

from harness.matrix.config import normalize
from harness.matrix.config.document import TomlNode
from harness.matrix.config.schema_types import BooleanSchema, ListSchema, ScalarSchema, TableSchema
from harness.matrix.selectors import SelectorReader
from harness.model.ci_runner import CheckoutOptions, CiMachineSettings, CiRunnerRule

_MACHINE_KEYS = {
    "labels": ListSchema("GitHub's runs-on, or GitLab's tags."),
    "image": ScalarSchema("A container image."),
    "setup": ListSchema("Shell lines that prepare the runner, such as an apt-get."),
    "container_options": ListSchema("Options of `docker create`, such as --shm-size=2g."),
}
_CHECKOUT_KEYS = {
    "history": BooleanSchema("Fetch every commit. By default, only if the project asks git."),
    "tags": BooleanSchema("Fetch the tags. By default, only if the project asks git for them."),
    "lfs": BooleanSchema("Fetch the files in Git LFS. By default, if .gitattributes has any."),
    "submodules": BooleanSchema("Fetch the submodules. By default, true."),
}
RUNNER_KEYS = {
    "system": ScalarSchema("The runner's operating system.", examples=normalize.SYSTEMS),
    **_MACHINE_KEYS,
    "build_only": BooleanSchema("Run no tests. By default, true for a GPU cell without labels."),
    "checkout": TableSchema("What a job fetches besides the files of its commit.", _CHECKOUT_KEYS),
    "test_on": TableSchema(
        "Another runner, which tests what this one built.", _MACHINE_KEYS, required=("labels",)
    ),
}


def ci_runner(node: TomlNode, selectors: SelectorReader) -> CiRunnerRule:
    """Read one [[runner]] rule."""
    if node["test_on"] and node["build_only"].switch():
        node.fail("build_only runs no tests, but test_on names a runner for them. Remove one.")
    return CiRunnerRule(
        when=selectors.read(node["when"]),
        machine=_machine(node),
        system=node["system"].optional(normalize.one_of("system", normalize.SYSTEMS)),
        build_only=node["build_only"].switch(),
        checkout=CheckoutOptions(**{key: node["checkout"][key].switch() for key in _CHECKOUT_KEYS}),
        test_on=_machine(node["test_on"]) if node["test_on"] else None,
    )


def _machine(node: TomlNode) -> CiMachineSettings:
    labels, setup, options = node["labels"], node["setup"], node["container_options"]
    if labels and not labels.items():
        labels.fail("an empty list of labels selects no runner. Add a label, or remove the key.")
    return CiMachineSettings(
        labels=tuple(label.read(_runner_name) for label in labels.items()) if labels else None,
        image=node["image"].optional(_runner_name),
        setup=tuple(map(_shell_lines, setup.items())) if setup else None,
        container_options=tuple(o.read(_options) for o in options.items()) if options else None,
    )


def _runner_name(text: str) -> str:
    if not re.fullmatch(r"\S.{0,254}", text) or not text.isprintable():
        raise ValueError(f"{text[:40]!r} is not a name. Give one line of 1 to 255 characters.")
    return text


def _shell_lines(node: TomlNode) -> str:
    if not isinstance(node.value, str):
        node.fail(f"{node.text()} is not a command. Write a line for the shell, in quotes.")
    if not re.sub(r"[\n\t]", "", node.value).isprintable():
        node.fail(f"{node.value[:40]!r} has control characters. Remove them.")
    return node.value.strip("\n")


def _options(text: str) -> str:
    try:
        shlex.split(text)
    except ValueError:
        raise ValueError(f"{text[:40]!r} has an unfinished quote or escape. Close it.") from None
    if not text.isprintable():
        raise ValueError(f"{text[:40]!r} is not one line. Give the options as a list.")
    return text
