#include "tape/device.h"

#include <new>
#include <stdexcept>
#include <sycl/sycl.hpp>

#include "fuser/sycl_backend.h"

namespace fuser {
namespace {

// Without a handler, a kernel that fails ends the process.
void rethrow(const sycl::exception_list& errors) {
  for (const std::exception_ptr& error : errors) std::rethrow_exception(error);
}

class SyclDevice final : public Device {
 public:
  SyclDevice() {
    if (!queue_.get_device().has(sycl::aspect::fp64)) {
      throw std::runtime_error("sums need doubles, which this SYCL device lacks");
    }
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    void* const data = sycl::malloc_device(bytes, queue_);
    if (!data) throw std::bad_alloc();
    return {data, [context = queue_.get_context()](void* own) { sycl::free(own, context); }};
  }

  void upload(void* device, const void* host, std::size_t bytes) override {
    queue_.memcpy(device, host, bytes).wait_and_throw();
  }

  void download(void* host, const void* device, std::size_t bytes) override {
    queue_.memcpy(host, device, bytes).wait_and_throw();
  }

  void launch(const Tape& tape) override {
    const auto kernel = [tape](sycl::id<1> thread) { play(tape, thread[0]); };
    queue_.parallel_for(sycl::range<1>(tape.threads), kernel).wait_and_throw();
  }

 private:
  sycl::queue queue_{sycl::default_selector_v, rethrow};
};

}  // namespace

std::unique_ptr<Executor> make_sycl_executor() {
  return make_tape_executor(std::make_unique<SyclDevice>());
}

}  // namespace fuser
