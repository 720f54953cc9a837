#pragma once

#include <string>

#include "engine/encoder.h"

namespace terrace::server {

/// An embedder or a reranker as its routes see it.
struct ServedEncoder {
  std::string name;
  model::Config config;
  Tokenizer tokenizer;
  Encoder& encoder;  ///< for the engine's thread alone
  int window = encoder.window();
};

}  // namespace terrace::server
