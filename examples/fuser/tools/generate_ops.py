"""Generate the enum, table and host implementation of the elementwise operations."""

from __future__ import annotations

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from string import Template

HEADER = Template("""\
// Generated from ops.json by generate_ops.py. Do not edit.
#pragma once

#include <cmath>
#include <cstddef>
#include <stdexcept>

namespace fuser {

enum class Op { $enumerators };

struct OpInfo {
  Op op;
  const char* name;
  std::size_t arity;
  bool commutative;
};

inline constexpr OpInfo kOps[] = {
$rows
};

constexpr const OpInfo& info(Op op) { return kOps[static_cast<std::size_t>(op)]; }

// Unary operations ignore `b`.
inline float compute(Op op, float a, float b) {
  switch (op) {
$cases
  }
  throw std::invalid_argument("unknown operation");
}

}  // namespace fuser

// Calls X(enumerator, expression of `a` and `b`) for each operation.
#define FUSER_FOR_EACH_OP(X) $calls
""")


@dataclass(frozen=True)
class Op:
    """One entry of ops.json. `host` is a C++ expression of the operands `a` and `b`."""

    name: str
    arity: int
    host: str
    commutative: bool = False

    def __post_init__(self) -> None:
        if self.arity not in (1, 2):
            raise ValueError(f"{self.name}: the arity must be 1 or 2")
        if self.commutative and self.arity != 2:
            raise ValueError(f"{self.name}: only a binary operation can be commutative")

    @property
    def enumerator(self) -> str:
        return self.name.capitalize()


def render(ops: list[Op]) -> str:
    return HEADER.substitute(
        enumerators=", ".join(op.enumerator for op in ops),
        rows="\n".join(
            f'    {{Op::{op.enumerator}, "{op.name}", {op.arity}, {str(op.commutative).lower()}}},'
            for op in ops
        ),
        cases="\n".join(f"    case Op::{op.enumerator}: return {op.host};" for op in ops),
        calls=" ".join(f"X({op.enumerator}, ({op.host}))" for op in ops),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("description", type=Path)
    parser.add_argument("header", type=Path)
    args = parser.parse_args()
    ops = [Op(**entry) for entry in json.loads(args.description.read_text(encoding="utf-8"))]
    args.header.write_text(render(ops), encoding="utf-8")


if __name__ == "__main__":
    main()
