// Available when the library is built with USE_HIP.
#pragma once

#include <memory>

#include "fuser/executor.h"

namespace fuser {

// Runs on the calling thread's current device. Throws std::runtime_error if there is none.
std::unique_ptr<Executor> make_hip_executor();

}  // namespace fuser
