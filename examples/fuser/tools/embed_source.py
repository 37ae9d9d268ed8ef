"""Turn a source file into a header that holds its text as a string constant."""

from __future__ import annotations

import argparse
from pathlib import Path

DELIMITER = "embedded"


def render(source: Path, symbol: str) -> str:
    text = source.read_text(encoding="utf-8")
    if f'){DELIMITER}"' in text:
        raise ValueError(f"{source} contains the delimiter that would end its string literal")
    return (
        f"// Generated from {source.name} by embed_source.py. Do not edit.\n"
        "#pragma once\n\n"
        "namespace fuser {\n"
        f'inline constexpr char {symbol}[] = R"{DELIMITER}({text}){DELIMITER}";\n'
        "}  // namespace fuser\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("header", type=Path)
    parser.add_argument("--symbol", required=True, help="name of the string constant")
    args = parser.parse_args()
    args.header.write_text(render(args.source, args.symbol), encoding="utf-8")


if __name__ == "__main__":
    main()
