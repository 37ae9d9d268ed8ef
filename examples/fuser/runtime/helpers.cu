// Device code that precedes every generated kernel. It is embedded in the library as a string and
// compiled by NVRTC, which has no standard headers.

using Index = unsigned long long;

constexpr unsigned kWarpSize = 32;

__device__ inline float op_neg(float a) { return -a; }
__device__ inline float op_abs(float a) { return fabsf(a); }
__device__ inline float op_sqrt(float a) { return sqrtf(a); }
__device__ inline float op_exp(float a) { return expf(a); }
__device__ inline float op_tanh(float a) { return tanhf(a); }
__device__ inline float op_add(float a, float b) { return a + b; }
__device__ inline float op_sub(float a, float b) { return a - b; }
__device__ inline float op_mul(float a, float b) { return a * b; }
__device__ inline float op_div(float a, float b) { return a / b; }
// fmaxf would hide a NaN operand.
__device__ inline float op_max(float a, float b) { return a > b || a != a ? a : b; }

__device__ inline Index first_index() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline Index grid_stride() { return Index{gridDim.x} * blockDim.x; }

// The result is valid in the warp's first lane only.
__device__ inline double warp_sum(double value) {
  for (unsigned offset = kWarpSize / 2; offset > 0; offset /= 2) {
    value += __shfl_down_sync(0xffffffffu, value, offset);
  }
  return value;
}

// Writes the sum of `value` over the block to partials[blockIdx.x]. Every thread of the block must
// call this, and the block must be a whole number of warps.
__device__ inline void store_block_sum(double value, double* partials) {
  __shared__ double warp_totals[kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  value = warp_sum(value);
  if (lane == 0) warp_totals[warp] = value;
  __syncthreads();
  if (warp == 0) {
    value = warp_sum(lane < blockDim.x / kWarpSize ? warp_totals[lane] : 0.0);
    if (lane == 0) partials[blockIdx.x] = value;
  }
}
