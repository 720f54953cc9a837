#pragma once

// The check that a chip gets before its first use, unless Terrace has been run on it.

#include <filesystem>

#include "contract/target.h"

namespace terrace::contract {

struct FirstStart {
  std::string device;            ///< such as "hip:0"
  std::filesystem::path memory;  ///< the file that keeps the verdicts; empty for none
  std::string build;             ///< tells this program from other builds
  std::function<void(const std::string&)> warn;
  std::function<Target(const std::string& policy)> target = [name = device](const std::string& policy) {
    return make_target(name, policy);
  };
};

/// `policy` if the brief form passes with it. Otherwise, after a warning, the nearest policy with plainer kernels that
/// passes. Fails if there is none. With any but the default `cache`, every chip is checked.
std::string working_policy(const FirstStart& start, const std::string& policy, const CacheUse& cache = {});

}  // namespace terrace::contract
