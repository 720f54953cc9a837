#include "backend/reference/state.h"

#include <algorithm>

namespace terrace::reference {

std::vector<Token> tokens_of(const ops::Step& step) {
  std::vector<Token> tokens;
  for (const ops::Run& run : step.runs) {
    for (int i = 0; i < run.count; ++i) tokens.push_back({run, run.position + i});
  }
  return tokens;
}

std::span<float> PagedCache::at(const ops::Run& run, int position) const {
  const int place = position + lead_;
  return pages_[run.pages[place / ops::kPageTokens]].subspan(place % ops::kPageTokens * width_, width_);
}

void PagedCache::copy(const ops::PageCopy& copy) {
  const size_t start = copy.first * width_;
  std::ranges::copy(pages_[copy.from].subspan(start, copy.count * width_), pages_[copy.to].subspan(start).begin());
}

Convolution::Convolution(Context& context, ops::Vector weights, int taps, int dilation)
    : weights_(std::move(weights)),
      taps_(taps),
      dilation_(dilation),
      length_(dilation * (taps - 1) + ops::kMaxWindow),
      histories_(context.kept.slots, length_ * weights_.size() / taps) {}

Values Convolution::next(const Token& token, const Values& input) {
  const auto u = [&](int position) { return histories_[token.run.slot].subspan(position % length_ * input.size()); };
  std::ranges::copy(input, u(token.position).begin());

  Values output(input.size());
  for (size_t i = 0; i < output.size(); ++i) {
    double sum = 0;
    for (int k = 0; k < taps_; ++k) {
      const int position = token.position - dilation_ * (taps_ - 1 - k);
      if (position >= 0) sum += weights_[taps_ * i + k] * u(position)[i];
    }
    output[i] = silu(sum);
  }
  return output;
}

}  // namespace terrace::reference
