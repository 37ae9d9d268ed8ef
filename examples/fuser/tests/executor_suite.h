// The cases in executor_suite.cpp hold for every backend. A test binary gets them by linking that
// file and defining make_executor_under_test().
#pragma once

#include <gtest/gtest.h>

#include "fuser/executor.h"

namespace fuser {

std::unique_ptr<Executor> make_executor_under_test();

// Whether the executor's result for the simplified, fused graph is the reference's for the
// original.
testing::AssertionResult matches_reference(Executor& executor, const Graph& graph,
                                           const std::vector<Tensor>& inputs);

// The same numbers in [-2, 2) on every platform, for each input of the graph.
std::vector<Tensor> sample_inputs(const Graph& graph);

}  // namespace fuser
