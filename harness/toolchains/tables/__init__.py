"""Loads the TOML tables of versions and compatibility. Each table names its source."""

import tomllib
from importlib.resources import files
from typing import Any

TABLES: dict[str, Any] = {
    name: table
    for file in files(__name__).iterdir()
    if file.name.endswith(".toml")
    for name, table in tomllib.loads(file.read_text(encoding="utf-8")).items()
}
