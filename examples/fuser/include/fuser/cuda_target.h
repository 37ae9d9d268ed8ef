#pragma once

#include <string>
#include <vector>

namespace fuser {

// The targets that a value of CMAKE_CUDA_ARCHITECTURES names: "80-real;90" gives sm_80, sm_90 and
// compute_90. Keywords such as "native" and "all" name none.
std::vector<std::string> cuda_targets(const std::string& architectures);

// The best of those targets for a device of the given compute capability (90 for 9.0): the newest
// machine code that it can run, or else the newest PTX. If none is named, the device's own.
// Throws std::runtime_error if the device can run none of them.
std::string choose_cuda_target(const std::string& architectures, int capability);

}  // namespace fuser
