"""Keeps compiled templates: compiling takes longer than all else in the page of a small run."""

from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from harness.system import cache_layout
from harness.system.keeping import keep, recall


class Compiled(jinja2.BytecodeCache):
    """Jinja's own has no checksum, and damaged bytecode can crash the interpreter."""

    def load_bytecode(self, bucket: Bucket) -> None:
        if content := recall(_file(bucket)):
            bucket.bytecode_from_string(content)

    def dump_bytecode(self, bucket: Bucket) -> None:
        keep(_file(bucket), bucket.bytecode_to_string())


def _file(bucket: Bucket) -> Path:
    return cache_layout.template(bucket.key, jinja2.__version__)
