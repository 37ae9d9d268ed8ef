#include <hip/hip_runtime.h>

#include <cstdio>
#include <stdexcept>
#include <string>

#include "fuser/hip_backend.h"
#include "tape/device.h"

#define FUSER_HIP_CHECK(call) check_hip((call), #call)

namespace fuser {
namespace {

void check_hip(hipError_t error, const char* call) {
  if (error != hipSuccess) {
    throw std::runtime_error(std::string(call) + " failed: " + hipGetErrorName(error));
  }
}

// Runs in destructors, which must not throw.
void release(void* data) {
  const hipError_t error = hipFree(data);
  if (error != hipSuccess) std::fprintf(stderr, "hipFree failed: %s\n", hipGetErrorName(error));
}

__global__ void play_tape(Tape tape) {
  play(tape, static_cast<std::size_t>(blockIdx.x) * kBlockSize + threadIdx.x);
}

class HipDevice final : public Device {
 public:
  HipDevice() {
    int count = 0;
    FUSER_HIP_CHECK(hipGetDeviceCount(&count));
    if (count == 0) throw std::runtime_error("there is no HIP device");
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    void* data = nullptr;
    FUSER_HIP_CHECK(hipMalloc(&data, bytes));
    return {data, release};
  }

  void upload(void* device, const void* host, std::size_t bytes) override {
    FUSER_HIP_CHECK(hipMemcpy(device, host, bytes, hipMemcpyHostToDevice));
  }

  void download(void* host, const void* device, std::size_t bytes) override {
    FUSER_HIP_CHECK(hipMemcpy(host, device, bytes, hipMemcpyDeviceToHost));
  }

  void launch(const Tape& tape) override {
    const auto blocks = static_cast<unsigned>(tape.threads / kBlockSize);
    play_tape<<<dim3(blocks), dim3(kBlockSize)>>>(tape);
    FUSER_HIP_CHECK(hipGetLastError());
    FUSER_HIP_CHECK(hipDeviceSynchronize());
  }
};

}  // namespace

std::unique_ptr<Executor> make_hip_executor() {
  return make_tape_executor(std::make_unique<HipDevice>());
}

}  // namespace fuser
