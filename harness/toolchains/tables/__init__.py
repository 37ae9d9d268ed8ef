"""The version tables, which are data."""

import tomllib
from importlib.resources import files
from typing import Any

TABLES: dict[str, Any] = tomllib.loads(
    files("harness.toolchains").joinpath("tables.toml").read_text(encoding="utf-8")
)
