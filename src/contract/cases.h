#pragma once

#include <string_view>

#include "contract/case.h"

namespace terrace::contract {

/// The one list that every device is checked with.
const std::vector<Case>& cases();

const Case& find_case(std::string_view name);

}  // namespace terrace::contract
