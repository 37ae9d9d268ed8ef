#include "executor_suite.h"

#include <cmath>
#include <limits>

#include "fuser/passes.h"
#include "graphs.h"

namespace fuser {
namespace {

// exp and tanh differ by a few units in the last place between math libraries.
bool is_close(float actual, float expected) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::fabs(actual - expected) <= 1e-5f * std::fabs(expected);
}

}  // namespace

testing::AssertionResult matches_reference(Executor& executor, const Graph& graph,
                                           const std::vector<Tensor>& inputs) {
  const std::vector<Tensor> expected = evaluate_reference(graph, inputs);
  const std::vector<Tensor> actual = executor.run(fuse(simplify(graph)), inputs);
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "wrong output count";
  for (std::size_t t = 0; t < expected.size(); ++t) {
    if (actual[t].size() != expected[t].size()) {
      return testing::AssertionFailure() << "output " << t << " has size " << actual[t].size();
    }
    for (std::size_t i = 0; i < expected[t].size(); ++i) {
      if (is_close(actual[t][i], expected[t][i])) continue;
      return testing::AssertionFailure()
             << "element " << i << " of output " << t << " of " << to_string(graph) << " is "
             << actual[t][i] << ", but should be " << expected[t][i];
    }
  }
  return testing::AssertionSuccess();
}

std::vector<Tensor> sample_inputs(const Graph& graph) {
  std::uint32_t state = 1;
  std::vector<Tensor> inputs;
  for (Id id : graph.inputs()) {
    for (float& value : inputs.emplace_back(graph[id].size)) {
      state = state * 1664525u + 1013904223u;
      value = static_cast<float>(state >> 16) / 16384 - 2;
    }
  }
  return inputs;
}

namespace {

testing::AssertionResult runs_correctly(const Graph& graph) {
  return matches_reference(*make_executor_under_test(), graph, sample_inputs(graph));
}

using EveryOp = testing::TestWithParam<OpInfo>;

TEST_P(EveryOp, MatchesReference) {
  const Graph graph = single_op(GetParam(), 1001);
  std::vector<Tensor> inputs = sample_inputs(graph);
  // The first elements pair each special value with each other.
  using Limits = std::numeric_limits<float>;
  const Tensor special{
      0.0f, -0.0f, 1, Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()};
  for (std::size_t i = 0; i < special.size() * special.size(); ++i) {
    inputs.front()[i] = special[i / special.size()];
    inputs.back()[i] = special[i % special.size()];
  }
  EXPECT_TRUE(matches_reference(*make_executor_under_test(), graph, inputs));
}

INSTANTIATE_TEST_SUITE_P(Ops, EveryOp, testing::ValuesIn(kOps), testing::PrintToStringParamName());

using EverySize = testing::TestWithParam<std::size_t>;

TEST_P(EverySize, StoresAndSumsExactly) {
  Graph g;
  const Id shifted = g.apply(Op::Add, {g.input(GetParam()), g.constant(1)});
  g.output(shifted);
  g.output(g.sum(shifted));
  // With small positive integers every sum is exact, so even one lost element shows.
  Tensor x;
  std::vector<Tensor> expected{{}, {0}};
  for (std::size_t i = 0; i < GetParam(); ++i) {
    x.push_back(static_cast<float>(i % 7));
    expected[0].push_back(x.back() + 1);
    expected[1][0] += x.back() + 1;
  }
  EXPECT_EQ(make_executor_under_test()->run(fuse(g), {x}), expected);
}

// Just past a warp, a block, a block's worth of partial sums, and several whole grids.
INSTANTIATE_TEST_SUITE_P(Sizes, EverySize, testing::Values(0u, 1u, 33u, 257u, 65537u, 1000003u),
                         testing::PrintToStringParamName());

TEST(Graphs, Softmax) { EXPECT_TRUE(runs_correctly(softmax(4099))); }

TEST(Graphs, Variance) { EXPECT_TRUE(runs_correctly(variance(300007))); }

TEST(Graphs, MixedSizesAndBroadcasts) {
  Graph g;
  const Id scale = g.apply(Op::Abs, {g.input(1)});
  const Id total = g.sum(g.apply(Op::Mul, {g.input(777), scale}));
  g.output(g.apply(Op::Sub, {g.input(45), total}));
  g.output(g.apply(Op::Add, {g.input(0), total}));
  g.output(scale);
  EXPECT_TRUE(runs_correctly(g));
}

TEST(Graphs, OutputsThatNeedNoKernel) {
  Graph g;
  const Id x = g.input(9);
  g.output(g.apply(Op::Mul, {x, g.constant(1)}));
  g.output(g.apply(Op::Sqrt, {g.constant(2)}));
  g.output(x);
  EXPECT_TRUE(runs_correctly(g));
}

}  // namespace
}  // namespace fuser
