#pragma once

// The public types as the server's, so that a program and a client of the server get the same reply.

#include "server/job.h"
#include "terrace/model.h"

namespace terrace::library {

server::Conversation conversation_of(const Chat& chat);
server::Settings settings_of(const ReplyOptions& options);

/// All but its tokens. A reply without an ending was cancelled.
Reply public_reply(const server::Reply& reply);

}  // namespace terrace::library
