// Available when the library is built with USE_CUDA.
#pragma once

#include <memory>
#include <string>

#include "fuser/executor.h"

namespace fuser {

// The value of CMAKE_CUDA_ARCHITECTURES that the library was built with.
std::string configured_cuda_architectures();

// Compiles with NVRTC, which needs no device. Gives a cubin for a target such as "sm_90" and PTX
// for one such as "compute_90". Throws std::runtime_error, with the compiler's log, on failure.
std::string compile_cuda(const std::string& source, const std::string& target);

// Runs on the calling thread's current device. Throws std::runtime_error if there is none.
std::unique_ptr<Executor> make_cuda_executor();

}  // namespace fuser
