#pragma once

// Finite fp32 vectors as text that reads back to the same bytes.

#include <span>
#include <string>

namespace terrace {

/// Such as [0.0123456791,-1].
void append_json_array(std::string& text, std::span<const float> values);

/// Of the values' little-endian bytes.
void append_base64(std::string& text, std::span<const float> values);

}  // namespace terrace
