#include <gtest/gtest.h>

#include <stdexcept>

#include "fuser/codegen.h"
#include "fuser/cuda_target.h"
#include "graphs.h"

namespace fuser {
namespace {

std::string source_of(const Graph& graph, std::size_t kernel) {
  return generate_cuda(graph, fuse(graph).kernels.at(kernel));
}

bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

TEST(Codegen, EmitsAReduction) {
  EXPECT_PRED2(contains, source_of(softmax(8), 0), R"(
extern "C" __global__ void fused_kernel(const float* t0, float* t1, double* partials, Index n) {
  double total = 0;
  for (Index i = first_index(); i < n; i += grid_stride()) {
    const float v0 = t0[i];
    const float v1 = op_exp(v0);
    t1[i] = v1;
    total += v1;
  }
  store_block_sum(total, partials);
}
)");
}

TEST(Codegen, BroadcastsScalars) {
  EXPECT_PRED2(contains, source_of(softmax(8), 1), "v2 = t2[0];");
}

TEST(Codegen, WritesConstantsExactly) {
  Graph g;
  g.output(g.apply(Op::Mul, {g.input(8), g.constant(0.1f)}));
  EXPECT_PRED2(contains, source_of(g, 0), "__uint_as_float(0x3dcccccdu)");
}

TEST(Codegen, LeavesTheExtentOutOfTheSource) {
  EXPECT_EQ(source_of(softmax(8), 0), source_of(softmax(1000), 0));
}

TEST(Codegen, EmbedsADeviceFunctionForEveryOp) {
  for (const OpInfo& op : kOps) {
    EXPECT_PRED2(contains, source_of(single_op(op, 8), 0),
                 std::string("__device__ inline float op_") + op.name + '(');
  }
}

TEST(CudaTarget, ExpandsSuffixes) {
  const std::vector<std::string> expected{"sm_80", "sm_90a", "compute_90a", "compute_100"};
  EXPECT_EQ(cuda_targets("80-real;90a;100-virtual"), expected);
}

TEST(CudaTarget, PrefersTheNewestMachineCode) {
  EXPECT_EQ(choose_cuda_target("80-real;90-real;90-virtual", 90), "sm_90");
  EXPECT_EQ(choose_cuda_target("86;80;90", 89), "sm_86");
  EXPECT_EQ(choose_cuda_target("90-real;90a-real", 90), "sm_90a");
  EXPECT_EQ(choose_cuda_target("100f-real", 103), "sm_100f");
}

TEST(CudaTarget, FallsBackToPtx) { EXPECT_EQ(choose_cuda_target("75;80", 90), "compute_80"); }

TEST(CudaTarget, FollowsTheDeviceForKeywords) {
  EXPECT_EQ(choose_cuda_target("all-major", 86), "sm_86");
}

TEST(CudaTarget, RejectsWhatTheDeviceCannotRun) {
  for (const char* architectures : {"90-real", "90a", "100a", "120"}) {
    EXPECT_THROW(choose_cuda_target(architectures, 103), std::runtime_error) << architectures;
  }
}

}  // namespace
}  // namespace fuser
