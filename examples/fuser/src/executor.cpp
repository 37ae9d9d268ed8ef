#include "fuser/executor.h"

#include <stdexcept>

namespace fuser {
namespace {

float element(const Tensor& tensor, std::size_t i) { return tensor[tensor.size() == 1 ? 0 : i]; }

std::vector<Tensor> outputs_of(const Graph& graph, const std::vector<Tensor>& values) {
  std::vector<Tensor> outputs;
  for (Id id : graph.outputs()) outputs.push_back(values[id]);
  return outputs;
}

class CpuExecutor final : public Executor {
 public:
  std::vector<Tensor> run(const Program& program, const std::vector<Tensor>& inputs) override {
    std::vector<Tensor> memory = bind_leaves(program.graph, inputs);
    for (const Kernel& kernel : program.kernels) run_kernel(program.graph, kernel, memory);
    return outputs_of(program.graph, memory);
  }

 private:
  static void run_kernel(const Graph& graph, const Kernel& kernel, std::vector<Tensor>& memory) {
    std::vector<float> registers(graph.node_count());
    for (Id id : kernel.constants) registers[id] = graph[id].value;
    for (Id id : kernel.stores) memory[id].resize(kernel.extent);

    double total = 0;
    for (std::size_t i = 0; i < kernel.extent; ++i) {
      for (Id id : kernel.loads) registers[id] = element(memory[id], i);
      for (Id id : kernel.body) {
        const Node& node = graph[id];
        registers[id] =
            compute(node.op, registers[node.operands.front()], registers[node.operands.back()]);
      }
      for (Id id : kernel.stores) memory[id][i] = registers[id];
      if (kernel.reduction) total += registers[graph[*kernel.reduction].operands[0]];
    }
    if (kernel.reduction) memory[*kernel.reduction].push_back(static_cast<float>(total));
  }
};

}  // namespace

std::unique_ptr<Executor> make_cpu_executor() { return std::make_unique<CpuExecutor>(); }

std::vector<Tensor> evaluate_reference(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> values = bind_leaves(graph, inputs);
  for (Id id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph[id];
    if (node.operands.empty()) continue;
    const Tensor& a = values[node.operands.front()];
    const Tensor& b = values[node.operands.back()];
    if (node.kind == Kind::Sum) {
      // Summing in double keeps the order of additions, which varies by backend, from mattering.
      double total = 0;
      for (float term : a) total += term;
      values[id].push_back(static_cast<float>(total));
    } else {
      for (std::size_t i = 0; i < node.size; ++i) {
        values[id].push_back(compute(node.op, element(a, i), element(b, i)));
      }
    }
  }
  return outputs_of(graph, values);
}

std::vector<Tensor> bind_leaves(const Graph& graph, const std::vector<Tensor>& inputs) {
  if (inputs.size() != graph.inputs().size()) throw std::invalid_argument("wrong number of inputs");
  std::vector<Tensor> values(graph.node_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Id id = graph.inputs()[i];
    if (inputs[i].size() != graph[id].size) throw std::invalid_argument("wrong size of input");
    values[id] = inputs[i];
  }
  for (Id id = 0; id < graph.node_count(); ++id) {
    if (graph[id].kind == Kind::Constant) values[id].push_back(graph[id].value);
  }
  return values;
}

}  // namespace fuser
