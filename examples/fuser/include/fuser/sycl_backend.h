// Available when the library is built with USE_SYCL.
#pragma once

#include <memory>

#include "fuser/executor.h"

namespace fuser {

// Runs on SYCL's default device. Throws a std::exception if there is none, or if it has no doubles.
std::unique_ptr<Executor> make_sycl_executor();

}  // namespace fuser
