#include <nvrtc.h>

#include <iterator>
#include <stdexcept>

#include "fuser/cuda_backend.h"
#include "fuser/cuda_config.h"

namespace fuser {
namespace {

void check(nvrtcResult result, const std::string& detail = "") {
  if (result != NVRTC_SUCCESS) throw std::runtime_error(nvrtcGetErrorString(result) + detail);
}

class Compilation {
 public:
  explicit Compilation(const std::string& source) {
    check(nvrtcCreateProgram(&program_, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  }
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { nvrtcDestroyProgram(&program_); }  // Fails only for an invalid handle.

  void run(const std::string& target) {
    const std::string architecture = "--gpu-architecture=" + target;
    // Fusing must not change results, and a fused multiply-add rounds differently.
    const char* const options[] = {architecture.c_str(), "--std=c++17", "--fmad=false"};
    const nvrtcResult result =
        nvrtcCompileProgram(program_, static_cast<int>(std::size(options)), options);
    check(result, ": " + fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  }

  std::string fetch(decltype(&nvrtcGetPTXSize) get_size, decltype(&nvrtcGetPTX) get) const {
    std::size_t size = 0;
    check(get_size(program_, &size));
    std::string bytes(size, '\0');
    check(get(program_, bytes.data()));
    return bytes;
  }

 private:
  nvrtcProgram program_ = nullptr;
};

}  // namespace

std::string configured_cuda_architectures() { return kCudaArchitectures; }

std::string compile_cuda(const std::string& source, const std::string& target) {
  Compilation compilation(source);
  compilation.run(target);
  return target.rfind("sm_", 0) == 0 ? compilation.fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN)
                                     : compilation.fetch(nvrtcGetPTXSize, nvrtcGetPTX);
}

}  // namespace fuser
