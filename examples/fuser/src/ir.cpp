#include "fuser/ir.h"

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace fuser {

Id Graph::input(std::size_t size) {
  inputs_.push_back(append({Kind::Input, size}));
  return inputs_.back();
}

Id Graph::constant(float value) { return append({Kind::Constant, 1, {}, Op{}, value}); }

Id Graph::apply(Op op, std::vector<Id> operands) {
  if (operands.size() != info(op).arity) {
    throw std::invalid_argument(std::string("wrong number of operands for ") + info(op).name);
  }
  std::size_t size = 1;
  for (Id operand : operands) {
    const std::size_t other = (*this)[operand].size;
    if (size == 1) {
      size = other;
    } else if (other != 1 && other != size) {
      throw std::invalid_argument(std::string("operand sizes differ in ") + info(op).name);
    }
  }
  return append({Kind::Elementwise, size, std::move(operands), op});
}

Id Graph::sum(Id operand) {
  require(operand);
  return append({Kind::Sum, 1, {operand}});
}

void Graph::output(Id id) {
  require(id);
  outputs_.push_back(id);
}

const Node& Graph::operator[](Id id) const {
  require(id);
  return nodes_[id];
}

void Graph::require(Id id) const {
  if (id >= nodes_.size()) throw std::invalid_argument("no such node in this graph");
}

Id Graph::append(Node node) {
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

namespace {

void print(const Graph& graph, Id id, std::string& text) {
  const Node& node = graph[id];
  if (node.kind == Kind::Input) {
    // Passes renumber nodes but keep the order of inputs, so this name is stable.
    std::size_t position = 0;
    while (graph.inputs()[position] != id) ++position;
    text.append("x").append(std::to_string(position));
  } else if (node.kind == Kind::Constant) {
    char number[32];
    std::snprintf(number, sizeof number, "%g", node.value);
    text += number;
  } else {
    text += node.kind == Kind::Sum ? "sum" : info(node.op).name;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      text += i == 0 ? "(" : ", ";
      print(graph, node.operands[i], text);
    }
    text += ')';
  }
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  for (Id id : graph.outputs()) {
    if (!text.empty()) text += "; ";
    print(graph, id, text);
  }
  return text;
}

std::uint32_t bits_of(float value) {
  std::uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

}  // namespace fuser
