"""Loads the Jinja templates of the HTML report.

Jinja is slow to import and many commands write no page, so import this only where it is used.
"""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from harness.cache import layout
from harness.cache.small_files import read_cached, write_cached
from harness.report.analysis.comparison import pair_tables, pair_title
from harness.report.html.grid import MARKS
from harness.report.html.links import case_links, cell_links
from harness.report.terminal.findings import finding_facts
from harness.report.text import printable

_HERE = Path(__file__).parent
# The scripts share one scope, and the last one starts the page.
_SCRIPTS = "dom data places findings failures cell cases changes diagnostics time main"
_REORDERING = re.compile("[\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]")


@cache
def load_template(name: str) -> jinja2.Template:
    """Return a template, with the style, the scripts and the functions that it uses."""
    style = (_HERE / "page.css").read_text("utf-8")
    scripts = (_HERE / f"scripts/{each}.js" for each in _SCRIPTS.split())
    script = "\n".join(file.read_text("utf-8") for file in scripts)
    policy = (
        f"default-src 'none'; style-src {_csp_hash(style)}; script-src {_csp_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        bytecode_cache=TemplateBytecodeCache(),
        autoescape=True,
        finalize=_escape_invisible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = finding_facts, cell_links, case_links, pair_title, pair_tables
    functions = {each.__name__: each for each in helpers}
    environment.globals.update(functions, style=style, script=script, policy=policy, marks=MARKS)
    return environment.get_template(name)


def _csp_hash(text: str) -> str:
    """Return the hash by which the content security policy allows a style or a script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _escape_invisible(value: object) -> object:
    """Escape the characters of a template's value that would hide or reorder text."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return _REORDERING.sub(lambda found: ascii(found[0])[1:-1], printable(value))


class TemplateBytecodeCache(jinja2.BytecodeCache):
    """A cache of compiled templates, because compiling takes most of the time for a small page.

    It has checksums, unlike Jinja's own cache, because damaged bytecode can crash the interpreter.
    """

    def load_bytecode(self, bucket: Bucket) -> None:
        """Fill a bucket from the cache, if the cache has an undamaged copy."""
        if content := read_cached(layout.template(bucket.key, jinja2.__version__)):
            bucket.bytecode_from_string(content)

    def dump_bytecode(self, bucket: Bucket) -> None:
        """Store a bucket in the cache."""
        write_cached(layout.template(bucket.key, jinja2.__version__), bucket.bytecode_to_string())
