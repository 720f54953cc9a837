#include <algorithm>
#include <map>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"
#include "format/gguf.h"
#include "format/safetensors.h"

namespace terrace::cli {
namespace {

void print_field(std::string_view name, std::string_view value) {
  print(fmt::format("{:15} {}\n", name, harmless_line(value)));
}

template <class Block>
void describe_blocks(const model::Weights& weights, std::string_view name, const auto& describe) {
  const Block* first = nullptr;
  int count = 0;
  for (const model::LayerWeights& layer : weights.layers) {
    for (const model::BlockWeights* weights_of_block : {&layer.mixer, &layer.feed_forward}) {
      const Block* block = std::get_if<Block>(weights_of_block);
      if (block != nullptr && count++ == 0) first = block;
    }
  }
  if (first != nullptr) print_field(name, fmt::format("{} layers; {}", count, describe(*first)));
}

void describe_model(const model::Checkpoint& checkpoint) {
  const model::Config& config = checkpoint.config();
  const model::Weights& weights = checkpoint.weights();
  print_field("architecture", config.architecture);
  print_field("layers", std::to_string(config.layers));
  print_field("width", config.streams > 1 ? fmt::format("{}, in each of {} streams", config.width, config.streams)
                                          : std::to_string(config.width));
  print_field("vocabulary", std::to_string(config.vocabulary));
  print_field("context", std::to_string(config.context));
  describe_blocks<ops::DeltaNetWeights>(weights, "DeltaNet", [](const auto& block) {
    return fmt::format("{} value heads and {} key heads of {}", block.value_heads, block.key_heads, block.head_size);
  });
  describe_blocks<ops::AttentionWeights>(weights, "attention", [](const auto& block) {
    return fmt::format("{} heads and {} cached heads of {}{}", block.heads, block.kv_heads, block.head_size,
                       block.indexer ? ", sparse" : "");
  });
  describe_blocks<ops::FeedForwardWeights>(weights, "feed-forward",
                                           [](const auto& block) { return fmt::format("width {}", block.up.rows); });
  describe_blocks<ops::MixtureWeights>(weights, "experts", [](const auto& block) {
    return fmt::format("{} of {} used, of width {}", block.used, block.experts.size(), block.experts.front().up.rows);
  });
  print_field("read per token", format_bytes(model::decode_traffic(weights, 1).weights));
}

void describe_text(const std::filesystem::path& path) {
  std::optional<TextAssets> text;
  try {
    text = load_text_assets(path);
  } catch (const Error& error) {
    print_field("tokenizer", fmt::format("not usable: {}", error.what()));
    return;
  }
  std::string stops;
  for (const int32_t token : text->tokenizer.stop_tokens()) {
    stops += fmt::format("{}{} {}", stops.empty() ? "" : ", ", token, text->tokenizer.spelling(token));
  }
  print_field("tokenizer", fmt::format("{} tokens", text->tokenizer.size()));
  print_field("stop tokens", stops.empty() ? "none" : stops);
  print_field("chat template", text->template_source.empty() ? "no" : "yes");
}

void describe_types(const TensorSet& tensors) {
  struct Total {
    int64_t tensors = 0, values = 0, bytes = 0;
  };
  std::map<std::string_view, Total> by_type;
  Total all;
  for (const Tensor& tensor : tensors) {
    for (Total* total : {&by_type[info(tensor.type).name], &all}) {
      total->tensors += 1;
      total->values += tensor.values();
      total->bytes += std::ssize(tensor.bytes);
    }
  }
  const auto print_row = [](std::string_view name, const Total& total) {
    const double bits =
        8.0 * static_cast<double>(total.bytes) / static_cast<double>(std::max<int64_t>(total.values, 1));
    print(fmt::format("{:8} {:8} {:16} {:>12} {:6.2f}\n", name, total.tensors, total.values, format_bytes(total.bytes),
                      bits));
  };
  print(fmt::format("\n{:8} {:>8} {:>16} {:>12} {:>6}\n", "type", "tensors", "values", "size", "bits"));
  for (const auto& [name, total] : by_type) print_row(name, total);
  print_row("total", all);
}

void list_metadata(const GgufMetadata& metadata) {
  for (const std::string_view key : metadata.keys()) {
    print(harmless_line(fmt::format("{} = {}", key, metadata.describe(key))) + "\n");
  }
}

void list_tensors(const TensorSet& tensors) {
  for (const Tensor& tensor : tensors) {
    std::string shape;
    for (const int64_t axis : tensor.shape) shape += fmt::format("{}{}", shape.empty() ? "" : " x ", axis);
    print(fmt::format("{:56} {:8} {}\n", harmless_line(tensor.name), info(tensor.type).name, shape));
  }
}

void describe(const std::filesystem::path& path, const TensorSet& tensors, const Arguments& arguments) {
  if (arguments.inspect.tensors) list_tensors(tensors);
  if (arguments.inspect.tensors || arguments.inspect.metadata) return;
  describe_model(model::Checkpoint(path, model::stated_purpose(path)));
  describe_text(path);
  describe_types(tensors);
}

void inspect_files(const std::filesystem::path& path, const Arguments& arguments) {
  if (std::filesystem::is_directory(path)) {
    if (arguments.inspect.metadata) fail("--metadata needs a GGUF file; a folder has its keys in config.json");
    describe(path, Safetensors(path).tensors(), arguments);
  } else {
    const Gguf file(path);
    if (arguments.inspect.metadata) list_metadata(file.metadata());
    describe(path, file.tensors(), arguments);
  }
}

}  // namespace

void run_inspect(const Arguments& arguments) {
  ModelFiles(arguments.model).preview([&](const std::filesystem::path& path) { inspect_files(path, arguments); });
}

}  // namespace terrace::cli
