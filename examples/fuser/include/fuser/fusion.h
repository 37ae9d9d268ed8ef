#pragma once

#include <optional>
#include <vector>

#include "fuser/ir.h"

namespace fuser {

// One loop over `extent` elements. Values that are neither loaded nor stored stay in registers.
struct Kernel {
  std::size_t extent;
  std::vector<Id> constants{};
  std::vector<Id> loads{};        // Graph inputs, and results of earlier kernels.
  std::vector<Id> body{};         // Elementwise nodes, operands first.
  std::vector<Id> stores{};       // Body nodes that are graph outputs or that later kernels load.
  std::optional<Id> reduction{};  // The sum that ends this kernel.
};

struct Program {
  Graph graph;
  std::vector<Kernel> kernels;  // In the order in which they must run.
};

// Partitions the graph into kernels. Call simplify() first to avoid needless work.
Program fuse(Graph graph);

}  // namespace fuser
