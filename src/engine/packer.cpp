#include "engine/packer.h"

#include <algorithm>

#include "memory/page_pool.h"
#include "memory/prefix_tree.h"

namespace terrace {
namespace {

using ops::kPageTokens;

/// Fewer tokens than this do not repay a copy.
constexpr int kLeastSharedTokens = 8;

/// An input's last token is always a row, since its output is wanted.
int shareable(std::span<const int32_t> input, std::span<const int32_t> other) {
  const int common = common_prefix(input.first(input.size() - 1), other);
  return common >= kLeastSharedTokens ? common : 0;
}

}  // namespace

void Packer::begin() {
  step_.path = ops::Path::prompt;
  step_.runs.clear();
  step_.outputs.clear();
  step_.shares.clear();
  step_.keeps.clear();
  tokens_.clear();
  used_pages_ = 0;

  kept_ = next_kept_;
  placed_.assign(1, {.tokens = kept_, .pages = {}, .origins = {}});
  for (int first = 0, length = static_cast<int>(kept_.size()); first < length; first += kPageTokens) {
    placed_[0].origins.push_back(
        {first, std::min(length, first + kPageTokens), capacity_.scratch_pages + first / kPageTokens});
  }
}

bool Packer::add(std::span<const int32_t> input) {
  // Of equals the latest is taken, which unlike the kept prefix has whole pages to lend.
  const Placed* donor = placed_.data();
  int shared = 0;
  for (const Placed& earlier : placed_) {
    if (const int common = shareable(input, earlier.tokens); common >= shared) {
      donor = &earlier;
      shared = common;
    }
  }
  const int length = static_cast<int>(input.size()), runs = static_cast<int>(step_.runs.size());
  const int lent = donor->pages.empty() ? 0 : shared / kPageTokens;
  const bool has_room = runs < capacity_.sequences && std::ssize(tokens_) + length - shared <= chunk_ &&
                        used_pages_ + pages_for(length) - lent <= capacity_.scratch_pages;
  if (runs > 0 && !has_room) return false;

  Placed placed{.tokens = input, .pages = {donor->pages.begin(), donor->pages.begin() + lent}, .origins = {}};
  while (std::ssize(placed.pages) < pages_for(length)) placed.pages.push_back(used_pages_++);
  for (const Origin& origin : donor->origins) {
    if (origin.first >= shared) break;
    const int end = std::min(origin.end, shared), page = origin.first / kPageTokens;
    placed.origins.push_back({origin.first, end, origin.page});
    if (page < lent) continue;
    step_.shares.push_back({origin.page, placed.pages[page], origin.first % kPageTokens, end - origin.first});
  }
  for (int first = shared; first < length; first = placed.origins.back().end) {
    const int page = first / kPageTokens;
    placed.origins.push_back({first, std::min(length, (page + 1) * kPageTokens), placed.pages[page]});
  }

  step_.runs.push_back({runs, shared, length - shared, placed_.emplace_back(std::move(placed)).pages});
  tokens_.insert(tokens_.end(), input.begin() + shared, input.end());
  step_.outputs.push_back(static_cast<int>(tokens_.size()) - 1);
  return true;
}

void Packer::keep_for(std::span<const int32_t> next) {
  const Placed& last = placed_.back();
  const int length = std::min(shareable(next, last.tokens), capacity_.pages * kPageTokens);
  if (length <= common_prefix(next, kept_)) return;
  next_kept_.assign(next.begin(), next.begin() + length);
  for (int page = 0; page < pages_for(length); ++page) {
    step_.keeps.push_back(
        {last.pages[page], capacity_.scratch_pages + page, 0, std::min(kPageTokens, length - page * kPageTokens)});
  }
}

void Packer::forget() { next_kept_.clear(); }

}  // namespace terrace
