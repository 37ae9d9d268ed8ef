#pragma once

#include <string>

#include "fuser/fusion.h"

namespace fuser {

inline constexpr char kKernelName[] = "fused_kernel";

// A self-contained CUDA C++ source that defines kKernelName. Its parameters are, in order:
//   const float*        for each of kernel.loads
//   float*              for each of kernel.stores
//   double*             if the kernel has a reduction: receives one partial sum per block
//   unsigned long long  the extent
std::string generate_cuda(const Graph& graph, const Kernel& kernel);

}  // namespace fuser
