#include "text/text_assets.h"

namespace terrace {

std::string_view TextAssets::own_template() const {
  if (template_source.empty()) fail("the model has no chat template");
  return template_source;
}

ChatTemplate TextAssets::chat_template(std::string_view source) const {
  const auto spell = [&](std::optional<int32_t> token) { return std::string(token ? tokenizer.spelling(*token) : ""); };
  return ChatTemplate(source, spell(tokenizer.bos()), spell(tokenizer.eos()));
}

}  // namespace terrace
