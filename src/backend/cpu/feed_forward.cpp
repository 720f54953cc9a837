// Feed-forward blocks, and mixtures of them.

#include <numeric>

#include "backend/cpu/operations.h"
#include "backend/cpu/routing.h"

namespace terrace::cpu {
namespace {

struct Expert {
  Matrix gate, up, down;
};

Expert loaded(Context& context, const ops::FeedForwardWeights& weights) {
  return {context.load(weights.gate), context.load(weights.up), context.load(weights.down)};
}

/// The hidden values of experts that are alike, a slot for each use of one.
struct HiddenLayer {
  HiddenLayer(const Context& context, ScratchLayout& layout, int64_t slots, const Expert& like)
      : kernels(context.kernels),
        gates(layout.take(slots, like.gate.rows)),
        ups(layout.take(slots, like.up.rows)),
        values(context, layout, slots, like.down.columns, {like.down.type}) {}

  int width() const { return static_cast<int>(ups.stride()); }

  void activate(int slot) const {
    kernels.silu_gate(gates[slot], ups[slot], width());
    values.set(slot, ups[slot]);
  }

  const Kernels& kernels;
  Scratch<float> gates, ups;
  Operand values;
};

class FeedForward final : public ops::Block, Operation {
 public:
  FeedForward(Context& context, const ops::FeedForwardWeights& weights)
      : Operation(context), expert_(loaded(context, weights)) {}

  void apply(const ops::Step& step, const ops::Rows& x, const ops::Rows& y) override {
    const int rows = step.rows();
    prepare(step, x, x_);
    context_.multiply({x_.product(expert_.gate, rows, hidden_.gates), x_.product(expert_.up, rows, hidden_.ups)});
    context_.for_rows(rows, hidden_.width(), [&](int row) { hidden_.activate(row); });
    context_.multiply({hidden_.values.product(expert_.down, rows, y.values, y.width)});
  }

 private:
  Expert expert_;
  Operand x_ = step_operand(expert_.gate.columns, {expert_.gate.type, expert_.up.type});
  HiddenLayer hidden_{context_, layout_, context_.capacity.rows, expert_};
};

/// Routed experts stay where the file is mapped, since together they may be larger than RAM.
std::vector<Expert> experts_in_place(const ops::MixtureWeights& weights) {
  std::vector<Expert> experts;
  for (const auto& [gate, up, down] : weights.experts)
    experts.push_back({in_place(gate), in_place(up), in_place(down)});
  return experts;
}

class Mixture final : public ops::Block, Operation {
 public:
  Mixture(Context& context, const ops::MixtureWeights& weights, Routing& routing)
      : Operation(context),
        routing_(routing),
        used_(weights.used),
        router_(context.load(weights.router)),
        shared_gate_(in_place(weights.shared_gate)),
        shared_(loaded(context, weights.shared)),
        experts_(experts_in_place(weights)),
        layer_(routing.add_layer(weights, router_)),
        first_slots_(experts_.size() + 1) {
    wanted_.reserve(experts_.size());
    products_.reserve(2 * experts_.size());
    context.reserve_products(products_.capacity());
  }

  void apply(const ops::Step& step, const ops::Rows& x, const ops::Rows& y) override {
    const int rows = step.rows();
    prepare(step, x, x_);
    context_.multiply({x_.product(router_, rows, scores_), x_.product(shared_gate_, rows, shared_scores_),
                       x_.product(shared_.gate, rows, shared_hidden_.gates),
                       x_.product(shared_.up, rows, shared_hidden_.ups)});
    context_.for_rows(rows, 8 * router_.rows, [&](int row) {
      route(row);
      shared_hidden_.activate(row);
    });
    assign_slots(rows);
    wanted_.clear();
    for (int e = 0; e < router_.rows; ++e) {
      if (uses_of(e) == 0) continue;
      wanted_.push_back(e);
      routing_.count(step, {{layer_, e}, uses_of(e)});
    }
    routing_.store() == nullptr ? multiply_in_place(rows) : multiply_from_store(step);

    context_.for_rows(rows, used_ * y.width, [&](int row) {
      float* sum = row_of(y, row);
      std::fill_n(sum, y.width, 0.0F);
      for (const Choice& choice : std::span(choices_[row], used_))
        kernels_.add_scaled(choice.share, results_[choice.slot], sum, y.width);
      kernels_.add_scaled(sigmoid(*shared_scores_[row]), shared_results_[row], sum, y.width);
    });
  }

 private:
  struct Choice {
    int expert, slot;
    float share;
  };

  /// They start with the chosen, whose numbers are their low halves.
  const uint64_t* rank_experts(int row) const {
    uint64_t* ranks = ranks_[row];
    for (int e = 0; e < router_.rows; ++e) ranks[e] = rank(scores_[row][e], e);
    std::partial_sort(ranks, ranks + used_, ranks + router_.rows);
    return ranks;
  }

  /// From another router's scores.
  std::span<const ops::ExpertGuess> list_guesses(int rows) {
    guesses_.clear();
    for (int row = 0; row < rows; ++row) {
      const uint64_t* ranks = rank_experts(row);
      for (int k = 0; k < used_; ++k) {
        const auto expert = static_cast<int32_t>(ranks[k]);
        const auto known = std::ranges::find(guesses_, expert, &ops::ExpertGuess::expert);
        (known != guesses_.end() ? *known : guesses_.emplace_back(ops::ExpertGuess{expert, 0})).votes += used_ - k;
      }
    }
    std::ranges::sort(guesses_, std::greater{}, &ops::ExpertGuess::votes);
    return guesses_;
  }

  void route(int row) const {
    const float* scores = scores_[row];
    const uint64_t* ranks = rank_experts(row);
    Choice* choices = choices_[row];
    float total = 0;
    for (int k = 0; k < used_; ++k) {
      choices[k].expert = static_cast<int32_t>(ranks[k]);
      choices[k].share = std::exp(scores[choices[k].expert] - scores[choices[0].expert]);
      total += choices[k].share;
    }
    for (int k = 0; k < used_; ++k) choices[k].share /= total;
  }

  /// Gives each expert's uses consecutive slots.
  void assign_slots(int rows) {
    Choice* choices = choices_[0];
    std::ranges::fill(first_slots_, 0);
    for (int i = 0; i < rows * used_; ++i) ++first_slots_[choices[i].expert];
    std::partial_sum(first_slots_.begin(), first_slots_.end(), first_slots_.begin());
    for (int i = rows * used_ - 1; i >= 0; --i) {
      choices[i].slot = --first_slots_[choices[i].expert];
      *slot_rows_[choices[i].slot] = i / used_;
    }
  }

  int uses_of(int expert) const { return first_slots_[expert + 1] - first_slots_[expert]; }

  void multiply_up(std::span<const int32_t> group) {
    products_.clear();
    for (const int32_t e : group) {
      const int first = first_slots_[e], count = uses_of(e), width = hidden_.width();
      products_.push_back(x_.product(experts_[e].gate, count, hidden_.gates[first], width, 0, slot_rows_[first]));
      products_.push_back(x_.product(experts_[e].up, count, hidden_.ups[first], width, 0, slot_rows_[first]));
    }
    context_.multiply(products_);
    products_.clear();
  }

  /// With the products that are listed already.
  void multiply_down(std::span<const int32_t> group) {
    for (const int32_t e : group) {
      const int first = first_slots_[e];
      products_.push_back(
          hidden_.values.product(experts_[e].down, uses_of(e), results_[first], results_.stride(), first));
    }
    context_.multiply(products_);
  }

  void multiply_in_place(int rows) {
    multiply_up(wanted_);
    context_.for_rows(rows * used_, hidden_.width(), [&](int slot) { hidden_.activate(slot); });
    products_.push_back(shared_hidden_.values.product(shared_.down, rows, shared_results_));
    multiply_down(wanted_);
  }

  void multiply_from_store(const ops::Step& step) {
    ops::ExpertStore& store = *routing_.store();
    const int rows = step.rows();
    if (step.path == ops::Path::prompt) store.expect(layer_, wanted_);
    if (const Matrix* next = routing_.router_to_guess_with(layer_)) {
      context_.multiply({x_.product(*next, rows, scores_)});
      store.guess(layer_, layer_ + 1, list_guesses(rows));
    }
    const bool whole = store.visit(layer_, wanted_, [&](std::span<const int32_t> group) {
      for (const int32_t e : group) {
        const auto& [gate, up, down] = store.experts(layer_)[e];
        experts_[e] = {in_place(gate), in_place(up), in_place(down)};
      }
      multiply_up(group);
      context_.for_rows(static_cast<int>(group.size()), uses_of(group[0]) * hidden_.width(), [&](int index) {
        const int32_t e = group[index];
        for (int slot = first_slots_[e]; slot < first_slots_[e + 1]; ++slot) hidden_.activate(slot);
      });
      multiply_down(group);
    });
    if (!whole) store.check();
    context_.multiply({shared_hidden_.values.product(shared_.down, rows, shared_results_)});
  }

  Routing& routing_;
  int used_;
  Matrix router_, shared_gate_;
  Expert shared_;
  std::vector<Expert> experts_;
  int layer_;
  std::vector<int> first_slots_;
  std::vector<int32_t> wanted_;
  std::vector<ops::ExpertGuess> guesses_;
  std::vector<Product> products_;

  int64_t rows_ = context_.capacity.rows, slots_ = rows_ * used_;
  Operand x_ = step_operand(router_.columns, {router_.type, shared_gate_.type, shared_.gate.type, shared_.up.type,
                                              experts_[0].gate.type, experts_[0].up.type});
  Scratch<float> scores_ = step_rows(router_.rows), shared_scores_ = step_rows(1);
  Scratch<uint64_t> ranks_ = layout_.take<uint64_t>(rows_, router_.rows);
  Scratch<Choice> choices_ = layout_.take<Choice>(rows_, used_);
  Scratch<int32_t> slot_rows_ = layout_.take<int32_t>(slots_, 1);
  HiddenLayer hidden_{context_, layout_, slots_, experts_[0]}, shared_hidden_{context_, layout_, rows_, shared_};
  Scratch<float> results_ = layout_.take(slots_, shared_.down.rows), shared_results_ = step_rows(shared_.down.rows);
};

}  // namespace

std::unique_ptr<ops::Block> make_operation(Context& context, const ops::FeedForwardWeights& weights) {
  return std::make_unique<FeedForward>(context, weights);
}

std::unique_ptr<ops::Block> make_operation(Context& context, const ops::MixtureWeights& weights, Routing& routing) {
  return std::make_unique<Mixture>(context, weights, routing);
}

}  // namespace terrace::cpu
