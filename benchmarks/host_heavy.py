"""Writes a CUDA library that is mostly host code, and that uses `__FILE__` as real ones do.

Every source has it in an error macro, and the test finds its data with it.
"""

from collections.abc import Sequence
from pathlib import Path

SOURCES = 64
_LISTS = """cmake_minimum_required(VERSION 3.24)
project(passes CXX CUDA)
enable_testing()
file(GLOB sources src/*.cpp src/*.cu)
add_library(passes ${sources})
add_executable(test_passes tests/test_passes.cpp)
target_link_libraries(test_passes passes)
set_target_properties(test_passes PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
add_test(NAME test_passes COMMAND test_passes)
"""
_CHECK = """#pragma once
#include <stdexcept>
#include <string>
#define CHECK(holds) \\
  if (!(holds)) throw std::runtime_error(std::string(__FILE__) + ":" + std::to_string(__LINE__))
"""
_PASS = """#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <unordered_map>
#include <variant>
#include <vector>
#include "check.h"

namespace {
template <int Kind> struct Node { std::string name; std::vector<int> uses; };
template <int Kind> int schedule(const std::string& text) {
  std::istringstream words(text);
  std::map<std::string, std::shared_ptr<Node<Kind>>> nodes;
  std::vector<Node<Kind>> order;
  for (std::string word; words >> word;) {
    auto& node = nodes[word];
    if (!node) node = std::make_shared<Node<Kind>>(Node<Kind>{word, {}});
    node->uses.push_back(NUMBER + Kind);
  }
  for (auto& each : nodes) order.push_back(*each.second);
  std::stable_sort(order.begin(), order.end(), [](auto& a, auto& b) { return a.uses < b.uses; });
  CHECK(!order.empty());
  return order.size();
}
}

int passNUMBER(const std::string& text) { return schedule<0>(text) + schedule<1>(text); }
"""
_TEST = """#include <filesystem>
#include <fstream>
#include "../src/check.h"
int pass0(const std::string&);
int main() {
  std::ifstream data(std::filesystem::path(__FILE__).parent_path() / "graph.txt");
  std::string line;
  CHECK(std::getline(data, line));
  CHECK(pass0(line) == 6);
}
"""
_KERNEL = "__global__ void scale(float* x, float by) { x[threadIdx.x] *= by; }\n"


def write_project(checkout: Path, architectures: Sequence[str]) -> Path:
    """Write the project, and beside it a matrix of those architectures. Return that file."""
    files = {f"src/pass{n}.cpp": _PASS.replace("NUMBER", str(n)) for n in range(SOURCES)}
    files |= {"CMakeLists.txt": _LISTS, "src/check.h": _CHECK, "src/scale.cu": _KERNEL}
    files |= {"tests/test_passes.cpp": _TEST, "tests/graph.txt": "load add store add\n"}
    for name, text in files.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text(text)
    backends = [f"cuda-{each}" for each in architectures]
    matrix = checkout.with_name("matrix.toml")
    matrix.write_text(
        f"[project]\nsource = '{checkout.name}'\n"
        f"[axes]\ncompiler = ['gcc']\nstd = [17]\nbackend = {backends}\n"
        "[[tests]]\nwhen = { binary = 'test_passes' }\ngpus = 0\n"
    )
    return matrix
