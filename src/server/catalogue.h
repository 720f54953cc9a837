#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/purpose.h"
#include "server/json.h"

namespace terrace::server {

/// The models of a server, by name. Any thread may use it.
class Catalogue {
 public:
  struct Entry {
    std::string name;
    model::Purpose purpose;
    int context;
  };

  explicit Catalogue(std::vector<Entry> entries);

  /// The number of the entry that serves a request with this `model`, or else an `ApiError`.
  size_t choose(model::Purpose purpose, const Field& model) const;

  /// For people, such as "one, two and three".
  std::string names() const;

  /// For /v1/models, with the fields of both makers.
  std::string list() const;
  std::string describe(std::string_view name) const;

 private:
  Json to_json(const Entry& entry) const;

  std::vector<Entry> entries_;
  int64_t created_;
};

}  // namespace terrace::server
