"""Checks a built cell as its users will meet it: each public header, and the installed package."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.checks.context import CheckContext
    from harness.checks.headers.check import check_headers
    from harness.checks.package.check import check_package
else:
    __getattr__ = lazy_exports(__file__)
