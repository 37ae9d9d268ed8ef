#include <algorithm>
#include <map>

#include "device.h"
#include "finish_sum.h"
#include "fuser/codegen.h"
#include "fuser/cuda_backend.h"
#include "fuser/cuda_target.h"

namespace fuser {
namespace {

constexpr unsigned kThreads = 256;
// Kernels stride over whatever the grid does not cover, which bounds the number of partial sums.
constexpr std::size_t kMaxBlocks = 1024;

class CudaExecutor final : public Executor {
 public:
  std::vector<Tensor> run(const Program& program, const std::vector<Tensor>& inputs) override {
    const Graph& graph = program.graph;
    std::vector<DeviceBuffer> memory;
    for (const Tensor& leaf : bind_leaves(graph, inputs)) {
      memory.emplace_back(leaf.size() * sizeof(float), leaf.data());
    }
    for (const Kernel& kernel : program.kernels) run_kernel(graph, kernel, memory);

    std::vector<Tensor> outputs;
    for (Id id : graph.outputs()) memory[id].copy_to(outputs.emplace_back(graph[id].size).data());
    return outputs;
  }

 private:
  const DeviceKernel& compiled(const std::string& source) {
    const auto found = cache_.find(source);
    if (found != cache_.end()) return found->second;
    return cache_.try_emplace(source, compile_cuda(source, target_), kKernelName).first->second;
  }

  void run_kernel(const Graph& graph, const Kernel& kernel, std::vector<DeviceBuffer>& memory) {
    std::vector<void*> pointers;
    for (Id id : kernel.loads) pointers.push_back(memory[id].as<float>());
    for (Id id : kernel.stores) {
      memory[id] = DeviceBuffer(kernel.extent * sizeof(float));
      pointers.push_back(memory[id].as<float>());
    }
    if (kernel.reduction) pointers.push_back(partials_.as<double>());

    unsigned long long extent = kernel.extent;
    std::vector<void*> arguments;
    for (void*& pointer : pointers) arguments.push_back(&pointer);
    arguments.push_back(&extent);

    // An empty grid is an error, and an empty sum must still write its zero.
    const auto blocks = static_cast<unsigned>(
        std::clamp<std::size_t>((kernel.extent + kThreads - 1) / kThreads, 1, kMaxBlocks));
    compiled(generate_cuda(graph, kernel)).launch(blocks, kThreads, arguments);

    if (kernel.reduction) {
      DeviceBuffer& result = memory[*kernel.reduction];
      result = DeviceBuffer(sizeof(float));
      FUSER_CUDA_CHECK(launch_finish_sum(partials_.as<double>(), blocks, result.as<float>()));
    }
  }

  const std::string target_ = choose_cuda_target(configured_cuda_architectures(), open_device());
  // All kernels run in order on one stream, so their reductions can share this.
  const DeviceBuffer partials_{kMaxBlocks * sizeof(double)};
  std::map<std::string, DeviceKernel> cache_;  // By source.
};

}  // namespace

std::unique_ptr<Executor> make_cuda_executor() { return std::make_unique<CudaExecutor>(); }

}  // namespace fuser
