#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "terrace/common.h"

namespace terrace {
inline namespace v1 {

enum class Role { system, user, assistant, tool };

struct ToolDefinition {
  std::string name;
  std::string description = {};
  std::string parameters = {};  ///< a JSON Schema; empty for a tool with no arguments
  bool strict = false;          ///< the schema is enforced
};

struct ToolCall {
  std::string id, name;
  std::string arguments;  ///< a JSON object
};

struct Message {
  Role role = Role::user;
  std::string text = {};
  std::string reasoning = {};        ///< of the assistant
  std::vector<ToolCall> calls = {};  ///< of the assistant
  std::string call_id = {};          ///< of the call that a tool's message answers
};

/// A conversation, and what it asks of the next reply. The name of a control token in it stays text.
struct Chat {
  std::vector<Message> messages = {};
  std::vector<ToolDefinition> tools = {};
  bool must_call = false;                    ///< the reply calls at least one of the tools
  std::string answer_schema = {};            ///< a JSON Schema that the answer keeps; empty for free text
  std::optional<bool> thinks = {};           ///< without a value, as the model's template has it
  std::string reasoning_effort = {};         ///< from "minimal" to "max"; the template gets the nearest that it knows
  std::optional<int> reasoning_budget = {};  ///< tokens, after which the thinking is closed
};

struct ReplyOptions {
  std::optional<int> max_tokens = {};
  std::vector<std::string> stop_strings = {};

  /// Without a value, what the model's files recommend. A temperature of 0 takes the most likely token.
  std::optional<float> temperature = {};
  std::optional<int> top_k = {};
  std::optional<float> top_p = {}, min_p = {}, repeat_penalty = {}, presence_penalty = {}, frequency_penalty = {};
  std::optional<uint64_t> seed = {};  ///< fixes the reply, whatever else runs

  /// These get whole UTF-8 characters, on the caller's thread. An exception ends the reply, and reaches the caller.
  std::function<void(std::string_view)> on_reasoning = {}, on_text = {};
  /// Lets any thread end the reply, even while its prompt is read. The call then returns what has come.
  std::stop_token cancel = {};
};

enum class Ending { finished, tool_calls, stop_string, max_tokens, context_full, cancelled };

struct Reply {
  Message message = {.role = Role::assistant};  ///< ready to be added to a chat. A call that was cut off is left out
  Ending ending = Ending::finished;
  std::vector<int32_t> tokens = {};
  int prompt_tokens = 0;
  int cached_tokens = 0;  ///< of the prompt, those that were not read again
};

/// A model that generates text. Any number of threads may use it at once. It remembers what it has read, so a turn of a
/// conversation costs little more than its own message.
class Model {
 public:
  /// Loads a GGUF file (any shard), a folder of safetensors, or `hf:OWNER/REPO[:QUANT]`, which it downloads if need be.
  explicit Model(const std::string& name, const LoadOptions& options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  /// The most tokens in a prompt and its reply.
  int context() const;
  /// A description of where it runs.
  const std::string& device() const;

  /// As `generate` reads a prompt: the name of a control token is that token, and BOS is added if the model uses it.
  std::vector<int32_t> tokenize(std::string_view text) const;
  /// Leaves control tokens out. The result is not UTF-8 if the tokens end inside a character.
  std::string detokenize(std::span<const int32_t> tokens) const;

  /// The assistant's next message.
  Reply chat(const Chat& chat, const ReplyOptions& options = {}) const;
  /// Continues a prompt, with no chat template.
  Reply generate(std::string_view prompt, const ReplyOptions& options = {}) const;
  Reply generate(std::span<const int32_t> prompt, const ReplyOptions& options = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace v1
}  // namespace terrace
