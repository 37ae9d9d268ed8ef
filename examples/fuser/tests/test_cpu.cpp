#include <stdexcept>

#include "executor_suite.h"
#include "graphs.h"

namespace fuser {

std::unique_ptr<Executor> make_executor_under_test() { return make_cpu_executor(); }

namespace {

TEST(Reference, ComputesAKnownVariance) {
  EXPECT_EQ(evaluate_reference(variance(4), {{1, 3, 5, 7}}).at(0).at(0), 5.0f);
}

TEST(Cpu, RejectsInputsThatDoNotFit) {
  const Program program = fuse(softmax(3));
  EXPECT_THROW(make_cpu_executor()->run(program, {}), std::invalid_argument);
  EXPECT_THROW(make_cpu_executor()->run(program, {Tensor(2)}), std::invalid_argument);
}

// Simplification and fusion together, on shapes of graph that nobody thought to write down.
TEST(Cpu, MatchesReferenceOnRandomGraphs) {
  std::uint32_t state = 7;
  const auto below = [&state](std::size_t limit) {
    state = state * 1664525u + 1013904223u;
    return (state >> 16) % limit;
  };
  for (int trial = 0; trial < 200; ++trial) {
    Graph g;
    for (std::size_t size : {5u, 5u, 1u}) g.input(size);
    for (float value : {0.0f, -0.0f, 1.0f}) g.constant(value);
    for (int step = 0; step < 20; ++step) {
      const OpInfo& op = kOps[below(std::size(kOps))];
      std::vector<Id> operands(op.arity);
      for (Id& operand : operands) operand = below(g.node_count());
      const Id id = below(5) == 0 ? g.sum(operands[0]) : g.apply(op.op, operands);
      if (below(3) == 0) g.output(id);
    }
    ASSERT_TRUE(matches_reference(*make_cpu_executor(), g, sample_inputs(g)));
  }
}

}  // namespace
}  // namespace fuser
