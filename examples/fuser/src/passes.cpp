#include "fuser/passes.h"

#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

namespace fuser {
namespace {

Id copy_into(Graph& out, const Node& node) {
  if (node.kind == Kind::Input) return out.input(node.size);
  if (node.kind == Kind::Constant) return out.constant(node.value);
  if (node.kind == Kind::Sum) return out.sum(node.operands[0]);
  return out.apply(node.op, node.operands);
}

// Gives the id in `out` that stands for `node`, whose operands already refer to `out`.
using Rule = std::function<Id(Graph& out, const Node& node)>;

// Builds a new graph from the inputs and from what `rule` makes of each node that is kept.
Graph rewrite(const Graph& graph, const Rule& rule, const std::vector<bool>& keep) {
  Graph out;
  std::vector<Id> renamed(graph.node_count());
  for (Id id = 0; id < graph.node_count(); ++id) {
    Node node = graph[id];
    for (Id& operand : node.operands) operand = renamed[operand];
    if (node.kind == Kind::Input) {
      renamed[id] = copy_into(out, node);
    } else if (keep[id]) {
      renamed[id] = rule(out, node);
    }
  }
  for (Id id : graph.outputs()) out.output(renamed[id]);
  return out;
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  return rewrite(graph, rule, std::vector<bool>(graph.node_count(), true));
}

// An existing node that always has the same value as `node`.
std::optional<Id> find_identity(const Graph& graph, const Node& node) {
  if (node.kind != Kind::Elementwise) return std::nullopt;
  const Id a = node.operands.front();
  const Id b = node.operands.back();
  const bool repeated = graph[a].kind == Kind::Elementwise && graph[a].op == node.op;
  const auto is = [&](Id id, float value) {
    return graph[id].kind == Kind::Constant && bits_of(graph[id].value) == bits_of(value);
  };
  const auto drop_neutral = [&](float neutral) -> std::optional<Id> {
    if (is(b, neutral)) return a;
    if (info(node.op).commutative && is(a, neutral)) return b;
    return std::nullopt;
  };

  if (node.op == Op::Add) return drop_neutral(-0.0f);  // Not +0: that would turn -0 into +0.
  if (node.op == Op::Sub) return drop_neutral(0.0f);
  if (node.op == Op::Mul || node.op == Op::Div) return drop_neutral(1.0f);
  if (node.op == Op::Neg && repeated) return graph[a].operands[0];
  if (node.op == Op::Abs && repeated) return a;
  if (node.op == Op::Max && a == b) return a;
  return std::nullopt;
}

}  // namespace

Graph fold_constants(const Graph& graph) {
  return rewrite(graph, [](Graph& out, const Node& node) {
    bool foldable = !node.operands.empty();
    for (Id operand : node.operands) foldable = foldable && out[operand].kind == Kind::Constant;
    if (!foldable) return copy_into(out, node);
    const float a = out[node.operands.front()].value;
    const float b = out[node.operands.back()].value;
    // Executors start a sum from +0, which matters when the operand is -0.
    return out.constant(node.kind == Kind::Sum ? 0.0f + a : compute(node.op, a, b));
  });
}

Graph apply_identities(const Graph& graph) {
  return rewrite(graph, [](Graph& out, const Node& node) {
    const std::optional<Id> same = find_identity(out, node);
    return same ? *same : copy_into(out, node);
  });
}

Graph eliminate_common_subexpressions(const Graph& graph) {
  std::map<std::tuple<Kind, Op, std::uint32_t, Id, Id>, Id> seen;
  return rewrite(graph, [&seen](Graph& out, const Node& node) {
    Id a = node.operands.empty() ? 0 : node.operands.front();
    Id b = node.operands.empty() ? 0 : node.operands.back();
    if (node.kind == Kind::Elementwise && info(node.op).commutative && b < a) std::swap(a, b);
    const auto [entry, is_new] = seen.try_emplace({node.kind, node.op, bits_of(node.value), a, b});
    if (is_new) entry->second = copy_into(out, node);
    return entry->second;
  });
}

Graph eliminate_dead_code(const Graph& graph) {
  std::vector<bool> live(graph.node_count(), false);
  for (Id id : graph.outputs()) live[id] = true;
  for (Id id = graph.node_count(); id-- > 0;) {
    if (!live[id]) continue;
    for (Id operand : graph[id].operands) live[operand] = true;
  }
  return rewrite(graph, copy_into, live);
}

Graph simplify(Graph graph) {
  std::size_t before;
  do {
    before = graph.node_count();
    graph = apply_identities(fold_constants(graph));
    graph = eliminate_dead_code(eliminate_common_subexpressions(graph));
  } while (graph.node_count() < before);
  return graph;
}

}  // namespace fuser
