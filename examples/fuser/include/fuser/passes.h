#pragma once

#include "fuser/ir.h"

namespace fuser {

// Every pass keeps the graph's inputs and the exact values of its outputs, including infinities
// and the sign of zero. That rules out x + 0, x * 0 and x - x as identities.
Graph fold_constants(const Graph& graph);
Graph apply_identities(const Graph& graph);
Graph eliminate_common_subexpressions(const Graph& graph);
Graph eliminate_dead_code(const Graph& graph);

// Repeats all of the above until the graph stops shrinking.
Graph simplify(Graph graph);

}  // namespace fuser
