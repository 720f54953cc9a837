#pragma once

#include <string>
#include <string_view>

#include "server/dialects/retrieval.h"
#include "server/served_model.h"

namespace terrace::server {

/// A chat model as its routes see it.
struct Service {
  const ServedModel& model;
  int vocabulary;  ///< rows of the model, which may be more than the tokenizer has
  int context;
};

/// A route that takes a JSON object by POST. It has one of the three functions, which run on a worker's thread.
struct Route {
  std::string_view path;
  Job (*read)(const Service& service, const Field& body) = nullptr;            ///< of one that generates
  std::string (*answer)(const Service& service, const Field& body) = nullptr;  ///< of one that needs no engine
  model::Purpose purpose = model::Purpose::chat;
  RetrievalJob (*encode)(const ServedEncoder& model, const Field& body) = nullptr;  ///< of an encoder's
};

/// Null if there is none.
const Route* find_route(std::string_view path);

}  // namespace terrace::server
