#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace terrace {

class Gguf;

/// The sampling settings that a model's files recommend; what they leave out is empty.
struct SamplingDefaults {
  std::optional<float> temperature, top_p, min_p, repeat_penalty, presence_penalty;
  std::optional<int> top_k;
};

/// Everything that a model's files say about text.
struct TextAssets {
  Tokenizer tokenizer;
  SamplingDefaults sampling;
  std::string template_source;  ///< empty if the model has no chat template

  /// `template_source`, or a failure if there is none.
  std::string_view own_template() const;
  /// Parses a template, for this model's BOS and EOS. A broken one stops only those who need it.
  ChatTemplate chat_template(std::string_view source) const;
};

TextAssets read_text_assets(const Gguf& file);
/// From tokenizer.json and, where present, tokenizer_config.json, generation_config.json, config.json and
/// chat_template.jinja.
TextAssets read_text_assets(const std::filesystem::path& folder);

}  // namespace terrace
