// Owners of device memory and device code. Every failure throws std::runtime_error, except in
// destructors, which report it on stderr.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <vector>

#define FUSER_CUDA_CHECK(call) ::fuser::check_cuda((call), #call)

namespace fuser {

void check_cuda(cudaError_t error, const char* call);

// Makes the current device ready for use, and gives its compute capability (90 for 9.0).
int open_device();

class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  // Copies `bytes` bytes from `host`, if it is given.
  explicit DeviceBuffer(std::size_t bytes, const void* host = nullptr);

  template <typename T>
  T* as() const {
    return static_cast<T*>(data_.get());
  }
  // Waits for the kernels launched so far, and so reports their failures too.
  void copy_to(void* host) const;

 private:
  struct Free {
    void operator()(void* data) const;
  };
  std::unique_ptr<void, Free> data_;
  std::size_t bytes_ = 0;
};

// One kernel of a cubin or of PTX, loaded on the device that open_device() prepared.
class DeviceKernel {
 public:
  DeviceKernel(const std::string& image, const char* name);

  // Each argument is the address of a parameter's value. Runs on the default stream.
  void launch(unsigned blocks, unsigned threads, std::vector<void*> arguments) const;

 private:
  struct Unload {
    void operator()(CUmodule handle) const;
  };
  std::unique_ptr<CUmod_st, Unload> module_;
  CUfunction function_ = nullptr;
};

}  // namespace fuser
