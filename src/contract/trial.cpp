#include "contract/trial.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "contract/compare.h"
#include "contract/resources.h"

namespace terrace::contract {
namespace {

using ops::Path;

constexpr std::array kPaths = {Path::prompt, Path::decode};
constexpr int kLaunches = 5, kLaunchesInShortForms = 2;
constexpr float kLargestF16 = 65504;

std::string on(Path path, std::string_view detail = {}) {
  return fmt::format("on the {} path{}{}", path == Path::prompt ? "prompt" : "decode", detail.empty() ? "" : " ",
                     detail);
}

/// What an infinite input is to the first product that takes it. An int8 group cannot hold one, and f16 saturates.
float as_read(float value, const Operation::Input& input, Arithmetic arithmetic) {
  if (!std::isinf(value) || !input.multiplied_by) return value;
  if (arithmetic == Arithmetic::halves) return std::copysign(kLargestF16, value);
  return arithmetic == Arithmetic::exact && is_quantised(*input.multiplied_by) ? NAN : value;
}

/// One case on one device. Each gate fails with the first fault that it finds.
class Trial {
 public:
  Trial(const Target& target, const Case& test_case) : target_(target), case_(test_case), rig_(target, test_case) {}

  const Rig& rig() const { return rig_; }

  void check_non_finite() {
    const int tokens = std::min(case_.tokens, case_.non_finite_tokens);
    // Late, but with a token after it, and at a position that gets logits.
    const int position = (tokens - 2) / 3 * 3;
    const std::vector<Sequence> given = {{1, 0, {0}, tokens, position, NAN},
                                         {2, 1, {1}, tokens, position, INFINITY},
                                         {3, 2, {2}, tokens, position, -INFINITY}};
    for (const Path path : kPaths) {
      std::vector<Sequence> read = given;
      for (Sequence& sequence : read) {
        sequence.odd_value = as_read(sequence.odd_value, rig_.operation().inputs[0], target_.arithmetic(path));
      }
      const std::vector<Results> expected = reference().run(path, read);
      const std::vector<Results> actual = rig_.run(path, given);
      for (size_t i = 0; i < given.size(); ++i) {
        const std::string context = on(path, fmt::format("with {} at position {}", given[i].odd_value, position));
        require_same_classes(actual[i], expected[i], context);
        require_best_follows_logits(actual[i], context);
      }
    }
  }

  void check_repeatability(int launches) {
    for (const Path path : kPaths) {
      const Results& first = alone(path);
      for (int launch = 2; launch < launches; ++launch) {
        require_same_bits(rig_.run(path, {{}})[0], first, on(path, "when run again"));
      }
      require_same_bits(rig_.run_watched(path), first, on(path, "when run again in rows that held NaN"));
    }
    rig_.check_guards();
  }

  /// Returns the largest share of an error bound that a result takes.
  double check_results() {
    const Results expected = reference().run(Path::prompt, {{}})[0];
    double bound_used = 0;
    for (const Path path : kPaths) {
      if (rig_.operation().formula) bound_used = std::max(bound_used, check_formula(path));
      const bool halves = arithmetic_at(path, 0) == Arithmetic::halves;
      require_near(alone(path), expected, std::max(case_.tolerance, halves ? kHalvesTolerance : 0), case_.near_ties,
                   on(path));
      require_best_follows_logits(alone(path), on(path));
    }
    if (case_.resident_tokens > 0) check_against_resident();
    rig_.check_guards();
    return bound_used;
  }

  void check_row_invariance(Form form) {
    for (const Path path : kPaths) {
      const Results& expected = alone(path);
      const std::vector<int> cuts = path == Path::prompt ? case_.prompt_cuts : std::vector{1, 2, 1, 4, 3, 100, 100};
      require_same_bits(rig_.run(path, {{0, 1, {5, 2}}}, cuts)[0], expected, on(path, "when cut into other steps"));

      // The sequence of NaN leaves its slot and its pages as dirty as they can be.
      const std::vector<Results> shared =
          rig_.run(path, {{1, 1, {1, 5}, 7}, {0, 2, {3, 0}}, {Sequence::kAllNan, 0, {4, 2}}}, {5, 100, 8});
      require_same_bits(shared[1], expected, on(path, "beside other sequences"));
      require_best_follows_logits(shared[2], on(path, "in a sequence of NaN"));
      require_same_bits(rig_.run(path, {{0, 0, {4, 2}}})[0], expected, on(path, "in a slot and pages that held NaN"));
    }
    if (rig_.keeps_state()) check_checkpoints_and_guesses(form);
  }

 private:
  void check_against_resident() {
    Case twin = case_;
    twin.resident_tokens = 0;
    Rig resident(target_, twin);
    for (const Path path : kPaths) {
      require_same_bits(alone(path), resident.run(path, {{}})[0], on(path, "with its pages in RAM"));
    }
  }

  /// Three slots go on from one checkpoint, in pages that held NaN, and then guess with different luck.
  void check_checkpoints_and_guesses(Form form) {
    const std::vector<Sequence> three = {{0, 0, {3, 0}}, {0, 1, {5, 2}}, {0, 2, {1, 4}}};
    const int first_decoded = std::max(case_.tokens - case_.decoded, 0);
    const Saved middle = rig_.save_at(first_decoded > 0 ? first_decoded : case_.tokens / 2);
    require_same_bits(rig_.resume(Path::prompt, middle, {three[1]})[0], from(alone(Path::prompt), middle.position),
                      on(Path::prompt, "from a checkpoint"));

    // The kept h is not taken back: a draft head is given only rows that stood.
    if (rig_.operation().draft) return;
    const Saved start = first_decoded > 0 ? middle : Saved{};
    const Results expected = from(alone(Path::decode), first_decoded);
    for (const int first_window : form == Form::full ? std::vector{2, 7} : std::vector{3}) {
      const std::vector<Results> actual = rig_.resume(Path::decode, start, three, first_window);
      for (size_t i = 0; i < three.size(); ++i) {
        constexpr std::array kLuck = {"none", "half", "all"};
        require_same_bits(actual[i], expected, on(Path::decode, fmt::format("with {} of the guesses right", kLuck[i])));
      }
    }
  }

  static Results from(Results results, int position) {
    for (auto& [name, rows] : results) rows.erase(rows.begin(), rows.lower_bound(position));
    return results;
  }

  /// The results of one sequence in the longest steps.
  const Results& alone(Path path) {
    if (!alone_.contains(path)) alone_.emplace(path, rig_.run(path, {{}})[0]);
    return alone_.at(path);
  }

  Rig& reference() {
    if (!reference_) reference_.emplace(make_target("reference", {}, 1), case_);
    return *reference_;
  }

  Arithmetic arithmetic_at(Path path, int position) const {
    return target_.arithmetic(position < case_.tokens - case_.decoded ? Path::prompt : path);
  }

  double check_formula(Path path) {
    const Operation& operation = rig_.operation();
    double bound_used = 0;
    for (const auto& [position, row] : alone(path).at(operation.head ? "logits" : operation.outputs[0].name)) {
      const std::vector<Bounded> expected =
          operation.formula(rig_.input({}, position, 0), arithmetic_at(path, position));
      bound_used =
          std::max(bound_used, require_within(row, expected, on(path, fmt::format("at position {}", position))));
    }
    return bound_used;
  }

  const Target& target_;
  const Case& case_;
  Rig rig_;
  std::optional<Rig> reference_;
  std::map<Path, Results> alone_;
};

}  // namespace

Form parse_form(std::string_view name) {
  if (name == "brief") return Form::brief;
  if (name == "quick") return Form::quick;
  if (name == "full") return Form::full;
  fail("unknown form '{}'; there are brief, quick and full", name);
}

Outcome try_case(const Target& target, const Case& test_case, Form form) {
  Outcome outcome;
  if (!target.takes(test_case, form)) return outcome;
  const auto judge = [&](Gate gate, const auto& check) {
    outcome.verdicts.push_back({gate, {}});
    try {
      check();
    } catch (const Error& error) {
      outcome.verdicts.back().fault = error.what();
    }
  };

  std::optional<Trial> trial;
  judge(test_case.cancels ? Gate::fp32_sums : Gate::shapes,
        [&] { outcome.bound_used = trial.emplace(target, test_case).check_results(); });
  if (!trial) return outcome;
  if (form >= test_case.gates_from) {
    judge(Gate::row_invariance, [&] { trial->check_row_invariance(form); });
    if (!trial->rig().operation().inputs.empty()) judge(Gate::non_finite, [&] { trial->check_non_finite(); });
    // This comes late so that the guards answer for every step before it.
    judge(Gate::repeatability,
          [&] { trial->check_repeatability(form == Form::full ? kLaunches : kLaunchesInShortForms); });
  }
  const ops::Audit& audit = trial->rig().audit();
  if (!audit.launches.empty()) judge(Gate::resources, [&] { require_launches_fit(audit); });
  for (const ops::Audit::Launch& launch : audit.launches) {
    outcome.most_threads = std::max(outcome.most_threads, launch.threads);
    outcome.most_shared_bytes = std::max(outcome.most_shared_bytes, launch.shared_bytes);
  }
  return outcome;
}

}  // namespace terrace::contract
