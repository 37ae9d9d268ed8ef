// A fused kernel as a tape of steps, and the device code that plays it. HIP and SYCL compile this
// ahead of time, so they need no compiler when the program runs.
#pragma once

#include <cstddef>

#include "fuser/ops.h"

#ifdef __HIP__
#define FUSER_DEVICE __device__
#else
#define FUSER_DEVICE
#endif

namespace fuser {

enum class Action { Constant, Load, Broadcast, Apply, Store, Accumulate };

struct Step {
  Action action;
  std::size_t slot;  // The register that it writes; for Store and Accumulate, the one that it reads.
  float* tensor{};   // Load, Broadcast and Store only.
  float value{};     // Constant only.
  Op op{};           // Apply only, as are the registers of the operands.
  std::size_t left{};
  std::size_t right{};
};

// Every pointer is to device memory.
struct Tape {
  const Step* steps;
  std::size_t length;
  std::size_t extent;
  std::size_t threads;
  float* registers;  // `threads` values for each register.
  double* partials;  // Receives one sum per thread.
};

FUSER_DEVICE inline float compute_on_device(Op op, float a, float b) {
  switch (op) {
#define FUSER_CASE(name, expression) \
  case Op::name:                     \
    return expression;
    FUSER_FOR_EACH_OP(FUSER_CASE)
#undef FUSER_CASE
  }
  return a;  // Device code cannot throw.
}

// One thread's share of the elements. Threads share nothing that they write, so need no barrier.
FUSER_DEVICE inline void play(const Tape& tape, std::size_t thread) {
  float* const own = tape.registers + thread;
  double total = 0;
  for (std::size_t i = thread; i < tape.extent; i += tape.threads) {
    for (std::size_t s = 0; s < tape.length; ++s) {
      const Step& step = tape.steps[s];
      float& slot = own[step.slot * tape.threads];
      switch (step.action) {
        case Action::Constant:
          slot = step.value;
          break;
        case Action::Load:
          slot = step.tensor[i];
          break;
        case Action::Broadcast:
          slot = step.tensor[0];
          break;
        case Action::Apply:
          slot = compute_on_device(step.op, own[step.left * tape.threads],
                                   own[step.right * tape.threads]);
          break;
        case Action::Store:
          step.tensor[i] = slot;
          break;
        case Action::Accumulate:
          total += slot;
          break;
      }
    }
  }
  tape.partials[thread] = total;
}

}  // namespace fuser
