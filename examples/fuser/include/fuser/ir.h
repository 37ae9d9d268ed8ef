#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "fuser/ops.h"

namespace fuser {

using Tensor = std::vector<float>;
using Id = std::size_t;  // A node's position in its graph.

enum class Kind { Input, Constant, Elementwise, Sum };

struct Node {
  Kind kind;
  std::size_t size;  // Number of elements. A node of size 1 broadcasts to any size.
  std::vector<Id> operands{};
  Op op{};        // Elementwise only.
  float value{};  // Constant only.
};

// An expression graph of 1-D float tensors. Nodes can only be appended, so operands always precede
// their users. The builders throw std::invalid_argument rather than make an ill-formed graph.
class Graph {
 public:
  Id input(std::size_t size);
  Id constant(float value);
  Id apply(Op op, std::vector<Id> operands);
  Id sum(Id operand);
  void output(Id id);

  const Node& operator[](Id id) const;
  std::size_t node_count() const { return nodes_.size(); }
  const std::vector<Id>& inputs() const { return inputs_; }
  const std::vector<Id>& outputs() const { return outputs_; }

 private:
  void require(Id id) const;
  Id append(Node node);

  std::vector<Node> nodes_;
  std::vector<Id> inputs_;
  std::vector<Id> outputs_;
};

// The outputs as nested expressions, such as "sum(mul(x0, 2)); x1".
std::string to_string(const Graph& graph);

// Unlike ==, comparing bits tells 0 from -0 and finds a NaN equal to itself.
std::uint32_t bits_of(float value);

}  // namespace fuser
