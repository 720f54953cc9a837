#include "contract/rig.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/numbers.h"
#include "contract/compare.h"

namespace terrace::contract {
namespace {

/// Groups of 32 differ in size. If `rounded`, each is whole multiples of a power of two, the largest being 127.
ops::Vector random_row(int seed, int width, int position, bool rounded) {
  ops::Vector values = RandomWeights(seed).vector(width, -127, 127);
  for (int i = 0; i < width; ++i) {
    const int group = position + i / 32;
    if (rounded) values[i] = i % 32 == group % 32 ? std::copysign(127.0F, values[i]) : std::round(values[i]);
    values[i] /= group % 3 == 0 ? 128 : 64;
  }
  return values;
}

ops::Capacity capacity_for(const Case& test_case) {
  ops::Capacity capacity = Rig::kCapacity;
  capacity.kv = test_case.kv;
  capacity.resident_tokens = test_case.resident_tokens;
  return capacity;
}

}  // namespace

Rig::Rig(const Target& target, const Case& test_case)
    : case_(test_case), device_(target.open(capacity_for(test_case))) {
  device_->audit(audit_);
  operation_ = case_.make(*device_, weights_);
  if (target.plant) target.plant(operation_, audit_);
  if (operation_.embeddings.rows == 0) operation_.embeddings = weights_.matrix(TensorType::F16, 32, 1);
  device_->finish_loading();
}

ops::Vector Rig::input(const Sequence& sequence, int position, int index) const {
  const Operation::Input& wanted = operation_.inputs[index];
  const int width = wanted.rows.width, seed = sequence.seed << 16 | position << 4 | index;
  if (sequence.seed == Sequence::kAllNan && (index == 0 || !wanted.generate)) return ops::Vector(width, NAN);
  ops::Vector values =
      wanted.generate ? wanted.generate(seed) : random_row(seed, width, position, case_.rounded_inputs);
  if (index == 0 && position == sequence.odd_position) values[width / 2 + 5] = sequence.odd_value;
  return values;
}

std::vector<Results> Rig::run(ops::Path path, const std::vector<Sequence>& sequences, const std::vector<int>& cuts) {
  const int count = static_cast<int>(sequences.size());
  std::vector<Results> results(count);
  std::vector<int> positions(count);
  size_t turn = 0;
  for (const ops::Path phase : {ops::Path::prompt, ops::Path::decode}) {
    const bool prompt = phase == ops::Path::prompt;
    const int most = prompt ? (operation_.head ? kCapacity.outputs : kCapacity.rows) / count : ops::kMaxWindow;
    const int held_back = prompt && path == ops::Path::decode ? case_.decoded : 0;
    for (;; ++turn) {
      ops::Step step{.path = phase, .runs = {}, .outputs = {}, .embeddings = {}, .ngrams = {}};
      std::vector<Token> tokens;
      for (int i = 0; i < count; ++i) {
        const size_t s = (i + turn) % count;
        const Sequence& sequence = sequences[s];
        const int left = (sequence.tokens > 0 ? sequence.tokens : case_.tokens) - held_back - positions[s];
        const int taken = std::min({left, most, cuts.empty() ? most : cuts[(turn + s) % cuts.size()]});
        if (taken > 0) step.runs.push_back({sequence.slot, positions[s], taken, sequence.pages});
        for (int t = 0; t < taken; ++t) tokens.push_back({&sequence, positions[s]++, &results[s]});
      }
      if (tokens.empty()) break;
      run_step(step, tokens);
    }
  }
  return results;
}

Saved Rig::save_at(int position) {
  const Sequence sequence{.tokens = position};
  run(ops::Path::prompt, {sequence});
  Saved saved{position, std::vector<std::byte>(device_->state_bytes()), {}};
  device_->save_state(sequence.slot, saved.state);
  for (int page = 0; page * ops::kPageTokens <= position; ++page) {
    device_->save_page(sequence.pages[page], saved.pages.emplace_back(device_->page_bytes()));
  }
  return saved;
}

/// Whatever the checkpoint does not have becomes NaN.
void Rig::load(const Saved& saved, const Sequence& sequence) {
  const std::vector no_state(device_->state_bytes(), ops::Audit::kGuard);
  const std::vector no_page(device_->page_bytes(), ops::Audit::kGuard);
  device_->load_state(sequence.slot, saved.position > 0 ? saved.state : no_state);
  for (size_t page = 0; page < sequence.pages.size(); ++page) {
    device_->load_page(sequence.pages[page], page < saved.pages.size() ? saved.pages[page] : no_page);
  }
}

std::vector<Results> Rig::resume(ops::Path path, const Saved& saved, const std::vector<Sequence>& sequences,
                                 int first_window) {
  for (const Sequence& sequence : sequences) load(saved, sequence);
  const Sequence wrong[] = {{.seed = 9}, {.seed = Sequence::kAllNan}};
  const int count = static_cast<int>(sequences.size());
  std::vector<Results> results(count);
  std::vector<int> positions(count, saved.position), accepted(count);
  for (int turn = 0; std::ranges::min(positions) < case_.tokens; ++turn) {
    const int drafts = path == ops::Path::decode ? (first_window - 2 + turn) % ops::kMaxDrafts + 1 : 0;
    ops::Step step{.path = path, .runs = {}, .outputs = {}, .embeddings = {}, .ngrams = {}};
    std::vector<Token> tokens;
    Results dropped;
    for (int s = 0; s < count; ++s) {
      const int position = positions[s], left = case_.tokens - position;
      if (left <= 0) continue;
      const int sure = drafts > 0 ? 1 : std::min(left, kCapacity.outputs / count), right = drafts * s / 2;
      step.runs.push_back({sequences[s].slot, position, sure + drafts, sequences[s].pages, drafts, accepted[s]});
      for (int t = 0; t < sure + drafts; ++t) {
        const bool stands = t < sure + right;
        tokens.push_back(
            {stands ? &sequences[s] : &wrong[turn % 2], position + t, stands && t < left ? &results[s] : &dropped});
      }
      accepted[s] = right;
      positions[s] += sure + right;
    }
    run_step(step, tokens);
  }
  return results;
}

void Rig::run_step(ops::Step& step, const std::vector<Token>& tokens) {
  step.draft = operation_.draft;
  for (int first = 0; const ops::Run& run : step.draft ? step.runs : std::vector<ops::Run>()) {
    step.sources.push_back({run.position > 0 ? ops::HiddenSource::kNone : first, first + run.count - 1});
    for (int t = 1; t < run.count; ++t) step.sources.push_back({.row = first + t - 1});
    first += run.count;
  }
  const auto gather = [&](MatrixView table, std::vector<std::byte>& bytes) {
    if (table.rows == 0) return table;
    for (const Token& token : tokens) {
      const std::byte* row = table.row((17 * (token.sequence->seed + 1) + token.position) % table.rows);
      bytes.insert(bytes.end(), row, row + table.row_bytes());
    }
    return MatrixView{table.type, table.columns, static_cast<int>(tokens.size()), bytes.data()};
  };
  std::vector<std::byte> embeddings, ngrams;
  step.embeddings = gather(operation_.embeddings, embeddings);
  step.ngrams = gather(operation_.ngrams, ngrams);
  // At every other position the rows come late, as from a disk.
  std::vector<std::byte> late(ngrams.size());
  step.await_ngrams = {};
  if (!late.empty() && tokens.front().position % 2 == 1) {
    step.ngrams.data = late.data();
    step.await_ngrams = [&] { std::ranges::copy(ngrams, late.begin()); };
  }
  for (int row = 0; operation_.head && row < step.rows(); ++row) {
    if (tokens[row].position % 3 != 1) step.outputs.push_back(row);
  }
  write_inputs(step.path, tokens);
  if (watching_) {
    apply_watched(step);
  } else {
    device_->run(step, [&] { operation_.apply(step); });
  }
  read_outputs(step, tokens);
}

Results Rig::run_watched(ops::Path path) {
  for (const ops::Rows& rows : all_rows()) {
    device_->write(ops::Path::prompt, ops::Vector(kCapacity.rows * rows.width, NAN), rows);
  }
  watching_ = true;
  const std::shared_ptr<void> stop(nullptr, [&](void*) { watching_ = false; });
  return run(path, {{}})[0];
}

void Rig::apply_watched(const ops::Step& step) {
  const std::vector<ops::Rows> watched = all_rows();
  std::vector<ops::Vector> before;
  for (const ops::Rows& rows : watched) before.push_back(read(rows, kCapacity.rows));
  device_->run(step, [&] { operation_.apply(step); });
  for (size_t i = 0; i < watched.size(); ++i) {
    const ops::Rows& rows = watched[i];
    const bool written = std::ranges::any_of(operation_.outputs,
                                             [&](const auto& output) { return output.rows.values == rows.values; }) ||
                         std::ranges::count(operation_.unspecified, rows.values, &ops::Rows::values) > 0;
    const ops::Vector after = read(rows, kCapacity.rows);
    for (int at = written ? step.rows() * rows.width : 0; at < std::ssize(after); ++at) {
      if (bits_of(after[at]) == bits_of(before[i][at])) continue;
      fail("a step of {} rows changed element {} in row {} of an {}", step.rows(), at % rows.width, at / rows.width,
           written ? "output" : "input");
    }
  }
}

void Rig::check_guards() const {
  for (size_t i = 0; i < audit_.guards.size(); ++i) {
    const ops::Vector guard = read({reinterpret_cast<float*>(audit_.guards[i]), ops::Audit::kGuardBytes / 4}, 1);
    if (std::ranges::count(std::as_bytes(std::span(guard)), ops::Audit::kGuard) != ops::Audit::kGuardBytes) {
      fail("a kernel wrote past the end of allocation {} of {}", i + 1, audit_.guards.size());
    }
  }
}

std::vector<ops::Rows> Rig::all_rows() const {
  std::vector<ops::Rows> all;
  for (const Operation::Input& input : operation_.inputs) all.push_back(input.rows);
  for (const Operation::Output& output : operation_.outputs) {
    if (std::ranges::count(all, output.rows.values, &ops::Rows::values) == 0) all.push_back(output.rows);
  }
  return all;
}

ops::Vector Rig::read(const ops::Rows& rows, int count) const {
  ops::Vector values(count * rows.width);
  device_->read(rows, values);
  return values;
}

void Rig::write_inputs(ops::Path path, const std::vector<Token>& tokens) {
  for (int index = 0; index < std::ssize(operation_.inputs); ++index) {
    ops::Vector values;
    for (const Token& token : tokens) {
      const ops::Vector row = input(*token.sequence, token.position, index);
      values.insert(values.end(), row.begin(), row.end());
    }
    device_->write(path, values, operation_.inputs[index].rows);
  }
}

void Rig::read_outputs(const ops::Step& step, const std::vector<Token>& tokens) {
  for (const auto& [name, rows] : operation_.outputs) {
    const ops::Vector values = read(rows, step.rows());
    auto row = values.begin();
    for (const Token& token : tokens) {
      (*token.results)[name][token.position].assign(row, row + rows.width);
      row += rows.width;
    }
  }
  for (int output = 0; output < std::ssize(step.outputs); ++output) {
    const Token& token = tokens[step.outputs[output]];
    ops::Head& head = *operation_.head;
    const int32_t best = head.best(output);
    ops::Vector& logits = (*token.results)["logits"][token.position];
    const std::span<const float> found = head.logits(output);
    logits.assign(found.begin(), found.end());
    (*token.results)["best"][token.position] = {static_cast<float>(best)};
    if (step.draft) {
      require_chance_follows_logits(head.chance(output), logits);
    } else {
      require_leaders_follow_logits(head.leaders(output), logits);
    }
    for (int i = 0; operation_.only_best && i < std::ssize(logits); ++i) {
      if (i != best) logits[i] = best < 0 ? NAN : 0;
    }
  }
}

}  // namespace terrace::contract
