#pragma once

#include <cuda_runtime_api.h>

namespace fuser {

// The last stage of a reduction: adds `count` partial sums into *result, both in device memory.
// It is the same for every graph, so it is compiled ahead of time. Runs on the default stream.
cudaError_t launch_finish_sum(const double* partials, unsigned count, float* result);

}  // namespace fuser
