#include "fuser/codegen.h"

#include <locale>
#include <sstream>

#include "fuser/runtime_source.h"

namespace fuser {

std::string generate_cuda(const Graph& graph, const Kernel& kernel) {
  std::ostringstream out;
  out.imbue(std::locale::classic());  // The program's locale might group digits.

  out << kRuntimeSource << "\nextern \"C\" __global__ void " << kKernelName << '(';
  for (Id id : kernel.loads) out << "const float* t" << id << ", ";
  for (Id id : kernel.stores) out << "float* t" << id << ", ";
  if (kernel.reduction) out << "double* partials, ";
  out << "Index n) {\n";

  for (Id id : kernel.constants) {
    // Bits are exact, and they also cover infinities and NaNs, which have no literal.
    out << "  const float v" << id << " = __uint_as_float(0x" << std::hex
        << bits_of(graph[id].value) << std::dec << "u);  // " << graph[id].value << '\n';
  }
  if (kernel.reduction) out << "  double total = 0;\n";

  out << "  for (Index i = first_index(); i < n; i += grid_stride()) {\n";
  for (Id id : kernel.loads) {
    out << "    const float v" << id << " = t" << id << (graph[id].size == 1 ? "[0];\n" : "[i];\n");
  }
  for (Id id : kernel.body) {
    const Node& node = graph[id];
    out << "    const float v" << id << " = op_" << info(node.op).name;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      out << (i == 0 ? "(v" : ", v") << node.operands[i];
    }
    out << ");\n";
  }
  for (Id id : kernel.stores) out << "    t" << id << "[i] = v" << id << ";\n";
  if (kernel.reduction) out << "    total += v" << graph[*kernel.reduction].operands[0] << ";\n";
  out << "  }\n";

  if (kernel.reduction) out << "  store_block_sum(total, partials);\n";
  out << "}\n";
  return out.str();
}

}  // namespace fuser
