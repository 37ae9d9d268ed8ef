// What a backend supplies to get an executor that plays tapes.
#pragma once

#include <memory>

#include "fuser/executor.h"
#include "tape/tape.h"

namespace fuser {

// The threads of a tape are a whole number of blocks.
inline constexpr std::size_t kBlockSize = 256;

// Each call returns once its work is done, and throws if that failed. No size is ever 0.
class Device {
 public:
  virtual ~Device() = default;

  // The memory is freed with the last copy of the pointer.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  // Calls play() for each thread of the tape.
  virtual void launch(const Tape& tape) = 0;
};

std::unique_ptr<Executor> make_tape_executor(std::unique_ptr<Device> device);

}  // namespace fuser
