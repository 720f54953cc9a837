#pragma once

#include "server/runner.h"
#include "server/served_model.h"
#include "terrace/model.h"

namespace terrace::library {

/// Hands a job to the engine's thread, and follows its reply on this one until it ends or is cancelled.
Reply await_reply(server::Runner& runner, const Tokenizer& tokenizer, server::PreparedJob job,
                  const ReplyOptions& options);

}  // namespace terrace::library
