#pragma once

#include <string>

#include "server/job.h"

namespace terrace::server {

// Each reader ignores fields that it does not know, and refuses by name those whose meaning it cannot honour.

Job read_chat_completion(const Field& body);
Job read_text_completion(const Field& body, const Tokenizer& tokenizer, int context);
Job read_response(const Field& body);
/// `thinks_by_default` is for a request without `thinking`, for which Anthropic's own models do not think.
Job read_anthropic_message(const Field& body, bool thinks_by_default);

std::string openai_error(const ApiError& error);
std::string anthropic_error(const ApiError& error);

}  // namespace terrace::server
