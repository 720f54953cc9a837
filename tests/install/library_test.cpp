// The public interface, and no other header of Terrace. The working directory holds what test_install.py wrote: the
// folder `model`, whose greedy replies are letters without end, and what the commands make of it.

#include <gmock/gmock.h>
#include <terrace/model.h>
#include <terrace/retrieval.h>

#include <fstream>
#include <future>
#include <iterator>

namespace {

using namespace terrace;
using testing::DoubleEq;
using testing::HasSubstr;
using testing::Pointwise;
using testing::StartsWith;

constexpr int kContext = 400;
const std::vector<std::string> kTexts{"Rice grows on terraces.", "So does tea."};

const Model& shared_model() {
  static const Model model("model", {.device = "cpu", .context = kContext, .threads = 1, .parallel = 2});
  return model;
}

template <class Value>
std::vector<Value> read_values(const char* path) {
  std::ifstream file(path);
  return {std::istream_iterator<Value>(file), {}};
}

/// The message of the failure that `call` ends in.
template <class Failure = std::runtime_error>
std::string failure_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "no failure";
}

Reply continue_text(ReplyOptions options) {
  options.temperature = 0;
  return shared_model().generate("Once", options);
}

Chat greeting() { return {.messages = {{.text = "Hello"}}, .thinks = false}; }

TEST(Library, GeneratesAsTheCommandDoes) {
  std::string streamed;
  const Reply reply = continue_text({.max_tokens = 24, .on_text = [&](std::string_view text) { streamed += text; }});
  EXPECT_EQ(reply.tokens, read_values<int32_t>("generated.txt"));
  EXPECT_EQ(reply.ending, Ending::max_tokens);
  EXPECT_EQ(reply.prompt_tokens, 4);
  EXPECT_EQ(reply.message.text, shared_model().detokenize(reply.tokens));
  EXPECT_EQ(reply.message.text, streamed);
  const std::vector<int32_t> prompt = shared_model().tokenize("Once");
  EXPECT_EQ(shared_model().generate(prompt, {.max_tokens = 24, .temperature = 0}).tokens, reply.tokens);
}

TEST(Library, EndsAtAStopStringAndAtTheEndOfTheContext) {
  const Reply whole = continue_text({});
  EXPECT_EQ(whole.ending, Ending::context_full);
  EXPECT_EQ(whole.prompt_tokens + std::ssize(whole.tokens), shared_model().context() + 1);
  const std::string stop = whole.message.text.substr(5, 2);
  const Reply cut = continue_text({.stop_strings = {stop}});
  EXPECT_EQ(cut.ending, Ending::stop_string);
  EXPECT_EQ(cut.message.text, whole.message.text.substr(0, whole.message.text.find(stop)));
}

TEST(Library, ACallerCanLeaveByATokenOrAnException) {
  std::stop_source source;
  const auto stop = [&](std::string_view /*text*/) { source.request_stop(); };
  const Reply reply = continue_text({.on_text = stop, .cancel = source.get_token()});
  EXPECT_EQ(reply.ending, Ending::cancelled);
  EXPECT_EQ(reply.tokens.size(), 1U);
  EXPECT_EQ(reply.message.text, shared_model().detokenize(reply.tokens));
  EXPECT_TRUE(continue_text({.cancel = source.get_token()}).tokens.empty());

  const auto raise = [](std::string_view /*text*/) { throw std::logic_error("mine"); };
  EXPECT_EQ(failure_of<std::logic_error>([&] { continue_text({.on_text = raise}); }), "mine");
  EXPECT_EQ(continue_text({.max_tokens = 24}).tokens, read_values<int32_t>("generated.txt"));
}

TEST(Library, ThreadsGetTheRepliesThatTheyWouldGetAlone) {
  const auto sample = [](uint64_t seed) {
    return shared_model().generate("Once", {.max_tokens = 32, .temperature = 2, .top_k = 0, .seed = seed}).tokens;
  };
  std::vector<std::future<std::vector<int32_t>>> started;
  while (started.size() < 5) started.push_back(std::async(std::launch::async, sample, started.size()));
  for (const auto& reply : started) reply.wait();
  for (uint64_t seed = 0; seed < started.size(); ++seed) EXPECT_EQ(started[seed].get(), sample(seed));
  EXPECT_NE(sample(0), sample(1));
}

TEST(Library, SeparatesThinkingFromAnAnswerThatKeepsItsSchema) {
  Chat chat = greeting();
  chat.thinks = true;
  chat.reasoning_budget = 6;
  chat.answer_schema = R"({"enum": ["tea"]})";
  std::string thinking;
  const Reply reply =
      shared_model().chat(chat, {.temperature = 0, .on_reasoning = [&](std::string_view text) { thinking += text; }});
  EXPECT_EQ(reply.ending, Ending::finished);
  EXPECT_EQ(reply.message.role, Role::assistant);
  EXPECT_EQ(reply.message.text, R"("tea")");
  EXPECT_EQ(reply.message.reasoning, thinking);
  EXPECT_GE(thinking.size(), 6U);
}

TEST(Library, CallsAToolAndReadsLittleMoreThanItsResult) {
  Chat chat = greeting();
  chat.tools = {{.name = "brew",
                 .parameters = R"({"type": "object", "properties": {"cups": {"const": 2}}, "required": ["cups"]})"}};
  chat.must_call = true;
  const Reply reply = shared_model().chat(chat, {.max_tokens = 80, .temperature = 0});
  ASSERT_FALSE(reply.message.calls.empty());
  const ToolCall& call = reply.message.calls[0];
  EXPECT_EQ(call.name, "brew");
  EXPECT_THAT(call.arguments, testing::MatchesRegex(R"(\{"cups": ?2\})"));
  EXPECT_TRUE(shared_model().chat(chat, {.max_tokens = 20, .temperature = 0}).message.calls.empty());

  chat.messages.push_back(reply.message);
  chat.messages.push_back({.role = Role::tool, .text = "not UTF-8: \xff", .call_id = call.id});
  chat.must_call = false;
  const Reply next = shared_model().chat(chat, {.max_tokens = 1});
  EXPECT_GT(next.cached_tokens, reply.prompt_tokens / 2);
}

TEST(Library, NamesWhatIsWrong) {
  const Model& model = shared_model();
  EXPECT_THAT(failure_of([] { const Model absent("absent.gguf"); }), HasSubstr("absent.gguf"));
  EXPECT_THAT(failure_of([] { const Model wrong("model", {.device = "abacus"}); }), HasSubstr("abacus"));
  EXPECT_THAT(failure_of([] { const Model wrong("model", {.kv = "int3"}); }), HasSubstr("int3"));
  EXPECT_THAT(failure_of([] { const Model tight("model", {.device = "cpu", .ram_bytes = 1}); }), HasSubstr("RAM"));
  EXPECT_THAT(failure_of<PromptTooLong>([&] { model.generate(std::string(kContext + 1, 'a')); }), HasSubstr("401"));
  EXPECT_THAT(failure_of([&] { model.generate("a", {.max_tokens = 0}); }), HasSubstr("max_tokens"));
  EXPECT_THAT(failure_of([&] { model.generate("a", {.top_p = 2}); }), HasSubstr("top"));
  EXPECT_THAT(failure_of([&] { model.detokenize(std::vector{-1}); }), HasSubstr("token id -1"));
  EXPECT_THAT(failure_of([&] { model.chat({}); }), HasSubstr("no messages"));
  Chat chat = greeting();
  chat.tools = {{.name = "two words"}};
  EXPECT_THAT(failure_of([&] { model.chat(chat); }), StartsWith("tools[0].name"));
  chat.tools = {{.name = "brew", .parameters = "{"}};
  EXPECT_THAT(failure_of([&] { model.chat(chat); }), StartsWith("tools[0].parameters"));
}

TEST(Library, EmbedsAsTheCommandDoes) {
  const Embedder embedder("model", {.device = "cpu", .context = kContext, .threads = 1});
  const std::vector<Embedder::Vector> vectors = embedder.embed_documents(kTexts);
  ASSERT_EQ(vectors.size(), 2U);
  EXPECT_EQ(vectors[1], read_values<float>("document.txt"));
  EXPECT_EQ(embedder.embed_queries(kTexts, {.dimensions = 8})[1], read_values<float>("query.txt"));
  EXPECT_TRUE(embedder.embed_documents({}).empty());

  const std::vector<std::string> too_long{"a", std::string(kContext, 'a')};
  EXPECT_THAT(failure_of<PromptTooLong>([&] { embedder.embed_documents(too_long); }), StartsWith("text 1 "));
  EXPECT_EQ(embedder.embed_documents(too_long, {.truncates = true}).size(), 2U);
  EXPECT_THAT(failure_of([&] { embedder.embed_documents(kTexts, {.dimensions = 999}); }), HasSubstr("999"));
}

TEST(Library, ReranksAsTheCommandDoes) {
  const Reranker reranker("model", {.device = "cpu", .threads = 1});
  EXPECT_THAT(reranker.score("What grows?", kTexts), Pointwise(DoubleEq(), read_values<double>("scores.txt")));
  EXPECT_EQ(failure_of([&] { reranker.score("", kTexts); }), "the query is empty");
}

}  // namespace
