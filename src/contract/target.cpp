#include "contract/target.h"

#include "backend/cpu/open.h"
#include "backend/gpu/open.h"
#include "backend/reference/open.h"

namespace terrace::contract {

std::string Target::description() const {
  return open({.context = 1, .pages = 1, .rows = ops::kMaxWindow, .outputs = ops::kMaxWindow})->description();
}

Target make_target(const std::string& name, std::string_view policy, int threads) {
  using ops::Capacity;
  if (name == "reference") {
    return {[=](const Capacity& capacity) { return reference::open(capacity, threads); }, Arithmetic::fp64,
            Arithmetic::fp64};
  }
  if (name == "cpu" || name.starts_with("cpu:")) {
    const std::string set = name == "cpu" ? "" : name.substr(4);
    return {[=](const Capacity& capacity) { return cpu::open(capacity, threads, set); }};
  }
  return make_gpu_target(name, gpu::parse_policy(policy));
}

Target make_gpu_target(const std::string& name, const gpu::Policy& policy) {
  return {[=](const ops::Capacity& capacity) { return gpu::open(name, capacity, policy); }, Arithmetic::halves,
          Arithmetic::exact, name.starts_with("sim:")};
}

}  // namespace terrace::contract
