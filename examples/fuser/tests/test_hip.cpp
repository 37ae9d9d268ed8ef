// Every case needs a device. With none they fail: a skip would look like success.

#include "executor_suite.h"
#include "fuser/hip_backend.h"

namespace fuser {

std::unique_ptr<Executor> make_executor_under_test() { return make_hip_executor(); }

}  // namespace fuser
