// NVRTC needs no device, so these cases check generated code on any machine.

#include <gtest/gtest.h>

#include <stdexcept>

#include "fuser/codegen.h"
#include "fuser/cuda_backend.h"
#include "fuser/cuda_target.h"
#include "graphs.h"

namespace fuser {
namespace {

std::vector<std::string> targets() {
  std::vector<std::string> names = cuda_targets(configured_cuda_architectures());
  // "native" and "all" name no target, and every supported toolkit knows this one.
  if (names.empty()) names.push_back("sm_80");
  return names;
}

void expect_compiles(const Graph& graph, const std::string& target) {
  const Program program = fuse(graph);
  ASSERT_FALSE(program.kernels.empty());
  for (const Kernel& kernel : program.kernels) {
    const std::string image = compile_cuda(generate_cuda(graph, kernel), target);
    const bool is_cubin = image.rfind("\177ELF", 0) == 0;
    EXPECT_EQ(is_cubin, target.rfind("sm_", 0) == 0) << target;
    EXPECT_NE(image.find(kKernelName), std::string::npos) << target;
  }
}

using NvrtcOp = testing::TestWithParam<OpInfo>;

TEST_P(NvrtcOp, Compiles) { expect_compiles(single_op(GetParam(), 8), targets().front()); }

INSTANTIATE_TEST_SUITE_P(Ops, NvrtcOp, testing::ValuesIn(kOps), testing::PrintToStringParamName());

TEST(Nvrtc, CompilesReductionsForEveryConfiguredTarget) {
  for (const std::string& target : targets()) expect_compiles(variance(8), target);
}

TEST(Nvrtc, CompilesToPtx) { expect_compiles(softmax(8), "compute_80"); }

TEST(Nvrtc, RejectsAnUnknownTarget) { EXPECT_THROW(compile_cuda("", "sm_1"), std::runtime_error); }

TEST(Nvrtc, ReportsTheCompilerLog) {
  try {
    compile_cuda("__global__ void f() { missing_function(); }", targets().front());
    FAIL() << "invalid source was accepted";
  } catch (const std::runtime_error& error) {
    EXPECT_NE(std::string(error.what()).find("missing_function"), std::string::npos);
  }
}

}  // namespace
}  // namespace fuser
