#include "fuser/cuda_target.h"

#include <sstream>
#include <stdexcept>
#include <tuple>

namespace fuser {
namespace {

struct Target {
  bool real;  // Machine code, as opposed to PTX.
  int capability;
  std::string variant;  // "a": only this capability. "f": only its family. Otherwise empty.

  std::string name() const {
    return std::string(real ? "sm_" : "compute_").append(std::to_string(capability) + variant);
  }

  bool runs_on(int device) const {
    if (variant == "a") return device == capability;
    const bool same_major = device / 10 == capability / 10;
    return device >= capability && (same_major || (!real && variant.empty()));
  }

  auto rank() const { return std::make_tuple(real, capability, !variant.empty()); }
};

std::vector<Target> parse(const std::string& architectures) {
  std::vector<Target> targets;
  std::istringstream list(architectures);
  for (std::string entry; std::getline(list, entry, ';');) {
    if (entry.find_first_of("123456789") != 0) continue;
    std::size_t digits = 0;
    const int capability = std::stoi(entry, &digits);
    const std::string variant = entry.substr(digits, entry.find('-') - digits);
    const std::string suffix = entry.substr(digits + variant.size());
    if (suffix != "-virtual") targets.push_back({true, capability, variant});
    if (suffix != "-real") targets.push_back({false, capability, variant});
  }
  return targets;
}

}  // namespace

std::vector<std::string> cuda_targets(const std::string& architectures) {
  std::vector<std::string> names;
  for (const Target& target : parse(architectures)) names.push_back(target.name());
  return names;
}

std::string choose_cuda_target(const std::string& architectures, int capability) {
  const std::vector<Target> targets = parse(architectures);
  const Target device{true, capability, ""};
  if (targets.empty()) return device.name();

  const Target* best = nullptr;
  for (const Target& target : targets) {
    if (target.runs_on(capability) && (!best || best->rank() < target.rank())) best = &target;
  }
  if (!best) throw std::runtime_error(device.name() + " cannot run a build for " + architectures);
  return best->name();
}

}  // namespace fuser
