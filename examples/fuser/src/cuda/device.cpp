#include "device.h"

#include <cstdio>
#include <stdexcept>

// Linking libcuda would keep programs from even starting on a machine that has no driver, and the
// runtime API can load a cubin only from CUDA 12.8 on. So driver functions are looked up on use.
#define FUSER_DRIVER(name) reinterpret_cast<decltype(&name)>(find_in_driver(#name))
#define FUSER_DRIVER_CHECK(name, ...) check_driver(FUSER_DRIVER(name)(__VA_ARGS__), #name)

namespace fuser {
namespace {

void* find_in_driver(const char* name) {
  void* address = nullptr;
  cudaDriverEntryPointQueryResult status{};
#if CUDART_VERSION >= 12050
  // The unversioned lookup is deprecated, and asks for the toolkit's exact version, which a driver
  // of an older minor version can refuse.
  const unsigned version = CUDART_VERSION / 1000 * 1000;
  FUSER_CUDA_CHECK(
      cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, &status));
#else
  FUSER_CUDA_CHECK(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, &status));
#endif
  if (!address) throw std::runtime_error(std::string("the CUDA driver lacks ") + name);
  return address;
}

void check_driver(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  if (FUSER_DRIVER(cuGetErrorString)(result, &reason) != CUDA_SUCCESS) reason = "unknown error";
  throw std::runtime_error(std::string(call) + ": " + reason);
}

}  // namespace

void check_cuda(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(error));
}

int open_device() {
  int device = 0, major = 0, minor = 0;
  FUSER_CUDA_CHECK(cudaGetDevice(&device));
  // Driver functions need a current context. Since CUDA 12 this call creates and binds it.
  FUSER_CUDA_CHECK(cudaSetDevice(device));
  FUSER_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  FUSER_CUDA_CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  return major * 10 + minor;
}

DeviceBuffer::DeviceBuffer(std::size_t bytes, const void* host) : bytes_(bytes) {
  if (bytes == 0) return;
  void* data = nullptr;
  FUSER_CUDA_CHECK(cudaMalloc(&data, bytes));
  data_.reset(data);
  if (host) FUSER_CUDA_CHECK(cudaMemcpy(data, host, bytes, cudaMemcpyHostToDevice));
}

void DeviceBuffer::copy_to(void* host) const {
  FUSER_CUDA_CHECK(cudaDeviceSynchronize());
  if (data_) FUSER_CUDA_CHECK(cudaMemcpy(host, data_.get(), bytes_, cudaMemcpyDeviceToHost));
}

void DeviceBuffer::Free::operator()(void* data) const try {
  FUSER_CUDA_CHECK(cudaFree(data));
} catch (const std::exception& error) {
  std::fprintf(stderr, "fuser: %s\n", error.what());
}

DeviceKernel::DeviceKernel(const std::string& image, const char* name) {
  CUmodule handle = nullptr;
  FUSER_DRIVER_CHECK(cuModuleLoadData, &handle, image.c_str());
  module_.reset(handle);
  FUSER_DRIVER_CHECK(cuModuleGetFunction, &function_, handle, name);
}

void DeviceKernel::launch(unsigned blocks, unsigned threads, std::vector<void*> arguments) const {
  FUSER_DRIVER_CHECK(cuLaunchKernel, function_, blocks, 1, 1, threads, 1, 1, /*sharedMemBytes=*/0,
                     /*hStream=*/nullptr, arguments.data(), /*extra=*/nullptr);
}

void DeviceKernel::Unload::operator()(CUmodule handle) const try {
  FUSER_DRIVER_CHECK(cuModuleUnload, handle);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fuser: %s\n", error.what());
}

}  // namespace fuser
