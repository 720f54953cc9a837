#include <cstddef>
#include <cstdint>

#include "server/dialects/dialects.h"
#include "server/reply_builder.h"
#include "server/served_model.h"
#include "text/byte_symbols.h"

namespace {

using namespace terrace;
using namespace terrace::server;

constexpr int kContext = 4096;
constexpr int32_t kEnd = 256;
constexpr std::string_view kTemplate = R"({{ tools | tojson }}
{%- for message in messages %}{{ message | tojson }}<|im_end|>{% endfor %}
{{- '<think>\n' if enable_thinking is not false else '</think>' }})";
constexpr std::string_view kReply =
    "é</think>a\n<tool_call>\n<function=f>\n<parameter=input>\n1\n</parameter>\n</function>";

/// A token for each byte, and one that ends a turn.
ServedModel make_model() {
  Vocabulary vocabulary;
  for (int byte = 0; byte < kEnd; ++byte)
    vocabulary.tokens.push_back(to_symbols(std::string(1, static_cast<char>(byte))));
  vocabulary.tokens.emplace_back("<|im_end|>");
  vocabulary.kinds.resize(kEnd, TokenKind::kOrdinary);
  vocabulary.kinds.push_back(TokenKind::kControl);
  return {{Tokenizer(std::move(vocabulary)), {}, std::string(kTemplate)}, {.name = "fuzzed", .fixed_seed = true}};
}

Job read_job(int dialect, const Field& body, const Tokenizer& tokenizer) {
  switch (dialect) {
    case 0: return read_chat_completion(body);
    case 1: return read_text_completion(body, tokenizer, 64);
    case 2: return read_response(body);
    default: return read_anthropic_message(body, false);
  }
}

/// A request that was taken must get its reply, whole and streamed, with no exception.
void answer(const ServedModel& model, Job& job, PreparedJob& prepared) {
  Reply reply{.tokenizer = model.tokenizer(), .model = model.name(), .id = "1"};
  if (job.settings.top_logprobs) reply.scores.emplace();
  Writer* stream = job.settings.streamed ? job.writer.get() : nullptr;
  if (stream != nullptr) stream->begin(reply);
  ReplyBuilder builder(std::move(reply), std::move(prepared.rules), std::move(prepared.stop_strings), stream);
  for (int count = 0; !builder.reply().ending; ++count) {
    Event event{.token = count < std::ssize(kReply) ? static_cast<uint8_t>(kReply[count]) : kEnd};
    if (count + 1 == prepared.request.max_tokens) event.finish = Finish::max_tokens;
    if (event.token == kEnd) event.finish = Finish::stop_token;
    builder.add(event);
  }
  if (stream == nullptr) job.writer->whole(builder.reply());
}

}  // namespace

/// The first byte chooses the dialect, and the rest is a request's body.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ServedModel model = make_model();
  if (size == 0) return 0;
  Job job;
  PreparedJob prepared;
  try {
    job = read_job(data[0] % 4, Field::parse({data + 1, data + size}), model.tokenizer());
    prepared = model.prepare(job, model.tokenizer().size(), kContext);
  } catch (const Error& error) {
    // A refusal is a right answer, if a client can read it.
    Field::parse(openai_error({400, error.what()}));
    Field::parse(anthropic_error({400, error.what()}));
    return 0;
  }
  answer(model, job, prepared);
  return 0;
}
