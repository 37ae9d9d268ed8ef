#include "fuser/fusion.h"

#include <algorithm>
#include <utility>

namespace fuser {
namespace {

void add_once(std::vector<Id>& ids, Id id) {
  if (std::find(ids.begin(), ids.end(), id) == ids.end()) ids.push_back(id);
}

// The first kernel from `earliest` on that can take one more node, or else a new one. A sum is
// known only once its whole loop is over, so a kernel that has one takes nothing more.
std::size_t find_kernel(std::vector<Kernel>& kernels, std::size_t earliest, std::size_t extent) {
  for (std::size_t k = earliest; k < kernels.size(); ++k) {
    if (kernels[k].extent == extent && !kernels[k].reduction) return k;
  }
  kernels.push_back({extent});
  return kernels.size() - 1;
}

}  // namespace

Program fuse(Graph graph) {
  std::vector<Kernel> kernels;
  // The kernel that computes each node. Inputs and constants have none.
  std::vector<std::optional<std::size_t>> home(graph.node_count());
  const auto keep_in_memory = [&](Id id) {
    if (graph[id].kind == Kind::Elementwise) add_once(kernels[*home[id]].stores, id);
  };

  for (Id id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (node.operands.empty()) continue;
    const bool is_sum = node.kind == Kind::Sum;

    std::size_t earliest = 0;
    for (Id operand : node.operands) earliest = std::max(earliest, home[operand].value_or(0));
    home[id] = find_kernel(kernels, earliest, is_sum ? graph[node.operands[0]].size : node.size);

    Kernel& kernel = kernels[*home[id]];
    if (is_sum) {
      kernel.reduction = id;
    } else {
      kernel.body.push_back(id);
    }
    for (Id operand : node.operands) {
      if (graph[operand].kind == Kind::Constant) {
        add_once(kernel.constants, operand);
      } else if (home[operand] != home[id]) {
        add_once(kernel.loads, operand);
        keep_in_memory(operand);
      }
    }
  }
  for (Id id : graph.outputs()) keep_in_memory(id);
  return {std::move(graph), std::move(kernels)};
}

}  // namespace fuser
