#pragma once

#include <memory>
#include <vector>

#include "fuser/fusion.h"

namespace fuser {

// Runs fused programs on one kind of hardware. Tensors cross this interface in host memory, so
// callers need none of a backend's headers.
class Executor {
 public:
  virtual ~Executor() = default;

  // Takes one tensor for each input of the graph, and gives one for each output.
  virtual std::vector<Tensor> run(const Program& program, const std::vector<Tensor>& inputs) = 0;
};

std::unique_ptr<Executor> make_cpu_executor();

// Evaluates the graph one node at a time, without fusion: the answer that executors must match.
std::vector<Tensor> evaluate_reference(const Graph& graph, const std::vector<Tensor>& inputs);

// A tensor for each node: inputs and constants have their values, and the others are empty.
// Throws std::invalid_argument if `inputs` does not fit the graph.
std::vector<Tensor> bind_leaves(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace fuser
