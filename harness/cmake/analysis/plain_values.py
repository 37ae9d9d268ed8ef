"""Works out the values that a CMake command gives to variables, where they are plain."""

from collections.abc import Mapping
from pathlib import Path


def values_set_by(
    command: str, words: list[str], variables: Mapping[str, str], here: Path
) -> dict[str, str]:
    """Return the variables that a command in the directory `here` sets, with their values.

    A parent directory is written with `..`, which is how the scan notices a path that leads out.
    """
    values: dict[str, str] = {}
    match [command, *words]:
        case ["set", name, *rest]:
            values[name] = ";".join(rest[: rest.index("CACHE")] if "CACHE" in rest else rest)
        case ["list", "APPEND" | "PREPEND" | "INSERT", "CMAKE_MODULE_PATH" as name, *rest]:
            values[name] = ";".join([variables.get(name, ""), *rest])
        case ["string", "TOUPPER", text, name]:
            values[name] = text.upper()
        case ["string", *_, "REPLACE", end, "", name, path] if _is_last_part(end, path):
            values[name] = f"{path}/.."
        case ["get_filename_component", name, path, "DIRECTORY" | "PATH", *_]:
            values[name] = f"{path}/.."
        case ["cmake_path", "GET", path, "PARENT_PATH", name] if path in variables:
            values[name] = f"{variables[path]}/.."
        case ["get_filename_component", name, path, "ABSOLUTE" | "REALPATH", *_]:
            values[name] = (here / path).as_posix()
        case ["cmake_path", "SET", name, *_, path]:
            values[name] = path
        case ["file", "REAL_PATH", path, name, *_]:
            values[name] = (here / path).as_posix()
        case ["cmake_path", "NORMAL_PATH" | "ABSOLUTE_PATH", path, *_, "OUTPUT_VARIABLE", name]:
            values[name] = (here / variables.get(path, f"${{{path}}}")).as_posix()
    return values


def _is_last_part(pattern: str, path: str) -> bool:
    """Say whether a text or a regular expression stands for the last part of the path."""
    return pattern.rstrip("$") in ("/[^/]*", "/[^/]+", f"/{Path(path).name}")
