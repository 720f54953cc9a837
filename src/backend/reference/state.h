#pragma once

// What operations remember between steps. Memory is taken when it is first used.

#include <cstdlib>
#include <memory>
#include <vector>

#include "backend/reference/algebra.h"
#include "backend/reference/operations.h"

namespace terrace::reference {

/// Where a row of a step lies.
struct Token {
  const ops::Run& run;
  int position;
};

std::vector<Token> tokens_of(const ops::Step& step);

/// `each` values for every slot or page of `regions`.
template <class T>
class Table {
 public:
  Table(ops::Regions& regions, size_t each) : Table(regions.count(), each) { regions.add(values_.get(), each); }

  /// One that is never saved.
  Table(int count, size_t each)
      : each_(each), values_(static_cast<T*>(std::calloc(count * each, sizeof(T))), std::free) {
    if (!values_) fail("cannot reserve more RAM; a shorter context needs less");
  }

  std::span<T> operator[](int index) const { return {values_.get() + index * each_, each_}; }

 private:
  size_t each_;
  std::unique_ptr<T, void (*)(void*)> values_;
};

/// An fp32 vector for each position of each sequence, in the pages that runs name. See ops::AttentionWeights for
/// `lead`.
class PagedCache {
 public:
  PagedCache(Context& context, size_t width, int lead)
      : width_(width),
        lead_(lead),
        pages_(context.capacity.encodes()
                   ? Table<float>(context.capacity.scratch_pages + context.capacity.pages, page_values())
                   : Table<float>(context.kept.pages, page_values())) {}

  void put(const ops::Run& run, int position, Span values) { std::ranges::copy(values, at(run, position).begin()); }
  std::span<float> at(const ops::Run& run, int position) const;
  void copy(const ops::PageCopy& copy);

 private:
  size_t page_values() const { return ops::kPageTokens * width_; }

  size_t width_;
  int lead_;
  Table<float> pages_;
};

/// A causal convolution of each channel on its own, with a history for each slot.
class Convolution {
 public:
  Convolution(Context& context, ops::Vector weights, int taps, int dilation);

  /// Takes the token's input u_t, and returns silu(Σ_k weights[taps·i + k] u_{t - dilation·(taps-1-k)}[i]).
  Values next(const Token& token, const Values& input);

 private:
  ops::Vector weights_;
  int taps_, dilation_;
  int length_;               ///< leaves room for guesses after what is read
  Table<double> histories_;  ///< by position modulo `length_`
};

}  // namespace terrace::reference
