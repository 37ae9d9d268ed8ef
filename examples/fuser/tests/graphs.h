// Graphs that several test binaries use.
#pragma once

#include <ostream>

#include "fuser/ir.h"

namespace fuser {

inline void PrintTo(const OpInfo& op, std::ostream* out) { *out << op.name; }

// op(x0) or op(x0, x1)
inline Graph single_op(const OpInfo& op, std::size_t size) {
  Graph g;
  for (std::size_t i = 0; i < op.arity; ++i) g.input(size);
  g.output(g.apply(op.op, g.inputs()));
  return g;
}

// exp(x0) / sum(exp(x0))
inline Graph softmax(std::size_t size) {
  Graph g;
  const Id e = g.apply(Op::Exp, {g.input(size)});
  g.output(g.apply(Op::Div, {e, g.sum(e)}));
  return g;
}

// The mean of (x0 - mean(x0))^2
inline Graph variance(std::size_t size) {
  Graph g;
  const Id x = g.input(size);
  const Id count = g.constant(static_cast<float>(size));
  const Id deviation = g.apply(Op::Sub, {x, g.apply(Op::Div, {g.sum(x), count})});
  g.output(g.apply(Op::Div, {g.sum(g.apply(Op::Mul, {deviation, deviation})), count}));
  return g;
}

}  // namespace fuser
