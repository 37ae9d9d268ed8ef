#include <algorithm>
#include <numeric>
#include <utility>

#include "tape/device.h"

namespace fuser {
namespace {

// Threads stride over whatever the grid does not cover, which bounds the registers' memory.
constexpr std::size_t kMaxBlocks = 128;

template <typename T>
using Buffer = std::shared_ptr<T>;
using Memory = std::vector<Buffer<float>>;  // By node.

std::vector<Step> record(const Graph& graph, const Kernel& kernel, const Memory& memory) {
  // A register is numbered as the step that writes it.
  std::vector<Step> steps;
  std::vector<std::size_t> slots(graph.node_count());
  const auto define = [&](Id id, Action action) -> Step& {
    slots[id] = steps.size();
    return steps.emplace_back(Step{action, slots[id]});
  };
  for (Id id : kernel.constants) define(id, Action::Constant).value = graph[id].value;
  for (Id id : kernel.loads) {
    define(id, graph[id].size == 1 ? Action::Broadcast : Action::Load).tensor = memory[id].get();
  }
  for (Id id : kernel.body) {
    Step& step = define(id, Action::Apply);
    step.op = graph[id].op;
    step.left = slots[graph[id].operands.front()];
    step.right = slots[graph[id].operands.back()];
  }
  for (Id id : kernel.stores) steps.push_back({Action::Store, slots[id], memory[id].get()});
  if (kernel.reduction) {
    steps.push_back({Action::Accumulate, slots[graph[*kernel.reduction].operands[0]]});
  }
  return steps;
}

class TapeExecutor final : public Executor {
 public:
  explicit TapeExecutor(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  std::vector<Tensor> run(const Program& program, const std::vector<Tensor>& inputs) override {
    const Graph& graph = program.graph;
    Memory memory;
    for (const Tensor& leaf : bind_leaves(graph, inputs)) memory.push_back(upload(leaf));
    for (const Kernel& kernel : program.kernels) run_kernel(graph, kernel, memory);

    std::vector<Tensor> outputs;
    for (Id id : graph.outputs()) outputs.push_back(download(memory[id], graph[id].size));
    return outputs;
  }

 private:
  void run_kernel(const Graph& graph, const Kernel& kernel, Memory& memory) {
    for (Id id : kernel.stores) memory[id] = allocate<float>(kernel.extent);
    const std::vector<Step> steps = record(graph, kernel, memory);

    // An empty grid is an error, and an empty sum must still write its zero.
    const std::size_t blocks = (kernel.extent + kBlockSize - 1) / kBlockSize;
    const std::size_t threads = kBlockSize * std::clamp<std::size_t>(blocks, 1, kMaxBlocks);
    const auto on_device = upload(steps);
    const auto registers = allocate<float>(steps.size() * threads);
    const auto partials = allocate<double>(threads);
    device_->launch(
        {on_device.get(), steps.size(), kernel.extent, threads, registers.get(), partials.get()});

    if (kernel.reduction) {
      const std::vector<double> sums = download(partials, threads);
      const double total = std::accumulate(sums.begin(), sums.end(), 0.0);
      memory[*kernel.reduction] = upload(Tensor(1, static_cast<float>(total)));
    }
  }

  template <typename T>
  Buffer<T> allocate(std::size_t count) {
    if (count == 0) return nullptr;
    return std::static_pointer_cast<T>(device_->allocate(count * sizeof(T)));
  }

  template <typename T>
  Buffer<T> upload(const std::vector<T>& host) {
    Buffer<T> buffer = allocate<T>(host.size());
    if (buffer) device_->upload(buffer.get(), host.data(), host.size() * sizeof(T));
    return buffer;
  }

  template <typename T>
  std::vector<T> download(const Buffer<T>& buffer, std::size_t count) {
    std::vector<T> host(count);
    if (count > 0) device_->download(host.data(), buffer.get(), count * sizeof(T));
    return host;
  }

  const std::unique_ptr<Device> device_;
};

}  // namespace

std::unique_ptr<Executor> make_tape_executor(std::unique_ptr<Device> device) {
  return std::make_unique<TapeExecutor>(std::move(device));
}

}  // namespace fuser
