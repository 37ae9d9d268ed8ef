"""Caches compiled templates, because compiling takes most of the time for a small run's page."""

from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached


class TemplateBytecodeCache(jinja2.BytecodeCache):
    """A cache of compiled Jinja templates, with checksums.

    Jinja's own cache has no checksum, and damaged bytecode can crash the interpreter.
    """

    def load_bytecode(self, bucket: Bucket) -> None:
        """Fill a bucket from the cache, if the cache has an undamaged copy."""
        if content := read_cached(_file(bucket)):
            bucket.bytecode_from_string(content)

    def dump_bytecode(self, bucket: Bucket) -> None:
        """Store a bucket in the cache."""
        write_cached(_file(bucket), bucket.bytecode_to_string())


def _file(bucket: Bucket) -> Path:
    return layout.template(bucket.key, jinja2.__version__)
