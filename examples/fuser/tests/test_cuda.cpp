// Every case needs a device. With none they fail: a skip would look like success.

#include "cuda/device.h"
#include "cuda/finish_sum.h"
#include "executor_suite.h"
#include "fuser/cuda_backend.h"
#include "graphs.h"

namespace fuser {

std::unique_ptr<Executor> make_executor_under_test() { return make_cuda_executor(); }

namespace {

TEST(Cuda, ReusesKernelsAcrossSizes) {
  const auto executor = make_cuda_executor();
  // Shrinking leaves stale partial sums behind, which the next run must not pick up.
  for (std::size_t size : {70001u, 513u, 2u}) {
    const Graph graph = softmax(size);
    EXPECT_TRUE(matches_reference(*executor, graph, sample_inputs(graph)));
  }
}

TEST(Cuda, RoundsAfterEveryOperation) {
  Graph g;
  const Id x = g.input(1);
  const Id y = g.input(1);
  g.output(g.apply(Op::Sub, {g.apply(Op::Mul, {x, x}), y}));
  // 4097^2 = 16785409 rounds to 16785408 as a float, so a fused multiply-add would give 1.
  const std::vector<Tensor> inputs{Tensor(1, 4097.0f), Tensor(1, 16785408.0f)};
  EXPECT_EQ(make_cuda_executor()->run(fuse(g), inputs).at(0).at(0), 0.0f);
}

using FinishSum = testing::TestWithParam<unsigned>;

TEST_P(FinishSum, AddsOnlyTheGivenPartials) {
  const unsigned count = GetParam();
  std::vector<double> values;
  for (unsigned i = 1; i <= count + 1; ++i) values.push_back(i);
  const DeviceBuffer partials(values.size() * sizeof(double), values.data());
  const DeviceBuffer result(sizeof(float));
  FUSER_CUDA_CHECK(launch_finish_sum(partials.as<double>(), count, result.as<float>()));
  float total = 0;
  result.copy_to(&total);
  EXPECT_EQ(total, static_cast<float>(count * (count + 1) / 2));
}

INSTANTIATE_TEST_SUITE_P(Counts, FinishSum, testing::Values(1u, 255u, 1025u),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace fuser
