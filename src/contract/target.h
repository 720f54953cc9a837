#pragma once

#include <string_view>

#include "contract/case.h"

namespace terrace::gpu {
struct Policy;
}

namespace terrace::contract {

/// A device to be checked, and what it declares. It is opened afresh for each case.
struct Target {
  std::function<std::unique_ptr<ops::Device>(const ops::Capacity&)> open;
  Arithmetic prompt = Arithmetic::exact, decode = Arithmetic::exact;
  bool simulated = false;
  /// Puts a planted kernel in the place of the device's own.
  std::function<void(Operation&, ops::Audit&)> plant;

  std::string description() const;
  bool is_gpu() const { return prompt == Arithmetic::halves; }
  bool takes(const Case& test_case, Form form) const {
    const bool suits = is_gpu() ? !test_case.cpu_only : test_case.resident_tokens == 0;
    return suits && form >= test_case.results_from && !(test_case.large && simulated);
  }
  Arithmetic arithmetic(ops::Path path) const { return path == ops::Path::prompt ? prompt : decode; }
};

/// `name` is `reference`, `cpu`, `cpu:INSTRUCTION_SET`, or a GPU's, to which `policy` applies.
Target make_target(const std::string& name, std::string_view policy = {}, int threads = 2);
Target make_gpu_target(const std::string& name, const gpu::Policy& policy);

/// How a model will keep keys and values. A fault in a kernel for another way does not count against a card.
struct CacheUse {
  ops::KvType kv = ops::KvType::f16;
  bool in_ram = false;
};

}  // namespace terrace::contract
