#include "finish_sum.h"

namespace fuser {
namespace {

constexpr unsigned kThreads = 256;  // The halving below needs a power of two.

// One block adds in a fixed order, so unlike atomics it gives the same result on every run.
__global__ void finish_sum(const double* partials, unsigned count, float* result) {
  __shared__ double totals[kThreads];
  double total = 0;
  for (unsigned i = threadIdx.x; i < count; i += kThreads) total += partials[i];
  totals[threadIdx.x] = total;
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) totals[threadIdx.x] += totals[threadIdx.x + half];
  }
  if (threadIdx.x == 0) *result = static_cast<float>(totals[0]);
}

}  // namespace

cudaError_t launch_finish_sum(const double* partials, unsigned count, float* result) {
  finish_sum<<<1, kThreads>>>(partials, count, result);
  return cudaGetLastError();
}

}  // namespace fuser
