"""Lists the keys of a `[[runner]]` rule, and reads one into its record."""

import re

from harness.matrix.config import normalize
from harness.matrix.config.document import TomlNode
from harness.matrix.config.schema_types import BooleanSchema, ListSchema, ScalarSchema
from harness.matrix.selectors import SelectorReader
from harness.model.ci_runner import CiRunnerRule

RUNNER_KEYS = {
    "system": ScalarSchema("The runner's operating system.", examples=normalize.SYSTEMS),
    "labels": ListSchema("GitHub's runs-on, or GitLab's tags."),
    "image": ScalarSchema("A container image."),
    "build_only": BooleanSchema("Run no tests. By default, true for a GPU cell without labels."),
}


def ci_runner(node: TomlNode, selectors: SelectorReader) -> CiRunnerRule:
    """Read one [[runner]] rule."""
    labels = node["labels"]
    if labels and not labels.items():
        labels.fail("an empty list of labels selects no runner. Add a label, or remove the key.")
    return CiRunnerRule(
        when=selectors.read(node["when"]),
        labels=tuple(label.read(_runner_name) for label in labels.items()) if labels else None,
        image=node["image"].optional(_runner_name),
        system=node["system"].optional(normalize.one_of("system", normalize.SYSTEMS)),
        build_only=node["build_only"].switch(),
    )


def _runner_name(text: str) -> str:
    if not re.fullmatch(r"\S.{0,254}", text) or not text.isprintable():
        raise ValueError(f"{text[:40]!r} is not a name. Give one line of 1 to 255 characters.")
    return text
