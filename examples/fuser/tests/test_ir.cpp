#include <gtest/gtest.h>

#include <stdexcept>

#include "graphs.h"

namespace fuser {
namespace {

TEST(Ops, ComputeKnownValues) {
  const struct {
    Op op;
    float a, b, result;
  } known[] = {{Op::Neg, 2, 0, -2},         {Op::Abs, -2, 0, 2},          {Op::Sqrt, 9, 0, 3},
               {Op::Exp, 1, 0, 2.7182818f}, {Op::Tanh, 1, 0, 0.7615942f}, {Op::Add, 6, 3, 9},
               {Op::Sub, 6, 2, 4},          {Op::Mul, 6, 3, 18},          {Op::Div, 6, 3, 2},
               {Op::Max, 3, 6, 6}};
  static_assert(std::size(known) == std::size(kOps), "every operation needs a known value");
  for (const auto& [op, a, b, result] : known) {
    EXPECT_FLOAT_EQ(compute(op, a, b), result) << info(op).name;
  }
}

TEST(Ops, MaxPropagatesNan) {
  EXPECT_TRUE(std::isnan(compute(Op::Max, NAN, 1)));
  EXPECT_TRUE(std::isnan(compute(Op::Max, 1, NAN)));
}

TEST(Graph, InfersSizes) {
  Graph g;
  const Id x = g.input(5);
  const Id total = g.sum(x);
  EXPECT_EQ(g[total].size, 1u);
  EXPECT_EQ(g[g.apply(Op::Add, {total, x})].size, 5u);
  EXPECT_EQ(g[g.apply(Op::Add, {g.input(0), total})].size, 0u);
}

TEST(Graph, RejectsMismatchedSizes) {
  Graph g;
  EXPECT_THROW(g.apply(Op::Add, {g.input(2), g.input(3)}), std::invalid_argument);
}

TEST(Graph, RejectsAWrongOperandCount) {
  Graph g;
  EXPECT_THROW(g.apply(Op::Add, {g.input(2)}), std::invalid_argument);
}

TEST(Graph, RejectsUnknownNodes) {
  Graph g;
  EXPECT_THROW(g.sum(0), std::invalid_argument);
  EXPECT_THROW(g.output(0), std::invalid_argument);
}

TEST(Graph, PrintsItsOutputs) {
  Graph g = softmax(4);
  g.output(g.constant(0.5f));
  EXPECT_EQ(to_string(g), "div(exp(x0), sum(exp(x0))); 0.5");
}

}  // namespace
}  // namespace fuser
