#include "fuser/passes.h"

#include <gtest/gtest.h>

#include "fuser/fusion.h"
#include "graphs.h"

namespace fuser {
namespace {

TEST(FoldConstants, FoldsWholeSubtrees) {
  Graph g;
  const Id six = g.sum(g.apply(Op::Sub, {g.constant(8), g.constant(2)}));
  g.output(g.apply(Op::Mul, {g.input(4), g.apply(Op::Neg, {six})}));
  EXPECT_EQ(to_string(fold_constants(g)), "mul(x0, -6)");
}

struct Identity {
  const char* name;
  Op op;
  float constant;
  const char* expected;  // For op(x0, constant), then op(constant, x0).
};

void PrintTo(const Identity& identity, std::ostream* out) { *out << identity.name; }

const Identity kIdentities[] = {
    {"MulByOne", Op::Mul, 1, "x0; x0"},
    {"DivByOne", Op::Div, 1, "x0; div(1, x0)"},
    {"SubZero", Op::Sub, 0, "x0; sub(0, x0)"},
    {"AddNegativeZero", Op::Add, -0.0f, "x0; x0"},
    {"AddZero", Op::Add, 0, "add(x0, 0); add(0, x0)"},
    {"MulByZero", Op::Mul, 0, "mul(x0, 0); mul(0, x0)"},
};

using WithConstant = testing::TestWithParam<Identity>;

TEST_P(WithConstant, AppliesOnlyWhereSound) {
  Graph g;
  const Id x = g.input(4);
  const Id constant = g.constant(GetParam().constant);
  g.output(g.apply(GetParam().op, {x, constant}));
  g.output(g.apply(GetParam().op, {constant, x}));
  EXPECT_EQ(to_string(apply_identities(g)), GetParam().expected);
}

INSTANTIATE_TEST_SUITE_P(Identities, WithConstant, testing::ValuesIn(kIdentities),
                         testing::PrintToStringParamName());

TEST(Identities, CollapseRepeatedOperations) {
  Graph g;
  const Id x = g.input(4);
  for (Op op : {Op::Neg, Op::Abs, Op::Exp}) g.output(g.apply(op, {g.apply(op, {x})}));
  EXPECT_EQ(to_string(apply_identities(g)), "x0; abs(x0); exp(exp(x0))");
}

TEST(CommonSubexpressions, SwapOnlyCommutativeOperands) {
  Graph g;
  const Id x = g.input(4);
  const Id y = g.input(4);
  for (Op op : {Op::Add, Op::Sub}) {
    g.output(g.apply(op, {x, y}));
    g.output(g.apply(op, {y, x}));
  }
  EXPECT_EQ(to_string(eliminate_common_subexpressions(g)),
            "add(x0, x1); add(x0, x1); sub(x0, x1); sub(x1, x0)");
}

TEST(CommonSubexpressions, TellZerosApart) {
  Graph g;
  for (float value : {0.0f, -0.0f, 0.0f}) g.output(g.constant(value));
  EXPECT_EQ(eliminate_common_subexpressions(g).node_count(), 2u);
}

TEST(DeadCode, DropsUnusedNodesButNotInputs) {
  Graph g;
  g.sum(g.apply(Op::Exp, {g.input(4)}));
  g.output(g.apply(Op::Neg, {g.input(4)}));
  g = eliminate_dead_code(g);
  EXPECT_EQ(g.node_count(), 3u);
  EXPECT_EQ(to_string(g), "neg(x1)");
}

TEST(Simplify, RepeatsWhilePassesEnableEachOther) {
  Graph g;
  const Id x = g.input(4);
  g.output(g.apply(Op::Max, {g.apply(Op::Exp, {x}), g.apply(Op::Exp, {x})}));
  EXPECT_EQ(to_string(simplify(g)), "exp(x0)");
}

// The extent of each kernel, then how many tensors it loads, computes, stores and sums.
std::string outline(const Graph& graph) {
  testing::Message text;
  for (const Kernel& k : fuse(graph).kernels) {
    text << "[n=" << k.extent << " load=" << k.loads.size() << " ops=" << k.body.size()
         << " store=" << k.stores.size() << (k.reduction ? " sum]" : "]");
  }
  return text.GetString();
}

TEST(Fusion, KeepsIntermediatesInRegisters) {
  Graph g;
  const Id x = g.input(8);
  g.output(g.apply(Op::Mul, {x, g.apply(Op::Tanh, {g.apply(Op::Add, {x, g.constant(1)})})}));
  EXPECT_EQ(outline(g), "[n=8 load=1 ops=3 store=1]");
}

TEST(Fusion, EndsAKernelAtAReduction) {
  EXPECT_EQ(outline(softmax(8)), "[n=8 load=1 ops=1 store=1 sum][n=8 load=2 ops=1 store=1]");
}

TEST(Fusion, GroupsInterleavedNodesBySize) {
  Graph g;
  const Id a = g.apply(Op::Exp, {g.input(8)});
  g.output(g.apply(Op::Exp, {g.input(3)}));
  g.output(g.apply(Op::Neg, {a}));
  EXPECT_EQ(outline(g), "[n=8 load=1 ops=2 store=1][n=3 load=1 ops=1 store=1]");
}

}  // namespace
}  // namespace fuser
