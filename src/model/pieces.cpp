#include "model/pieces.h"

#include <algorithm>

namespace terrace::model {
namespace {

/// Devices idle while the pipeline fills and drains. With this many pieces for each, that is under a fifth of the time.
constexpr int kPiecesPerStage = 4;
/// A GPU multiplies a prompt's rows in tiles of this many.
constexpr int kPieceUnit = 128;

Input part_of(Input input, int first, int count) {
  input.run.position += first;
  input.run.count = count;
  return input;
}

}  // namespace

int rows_of(std::span<const Input> inputs) {
  int rows = 0;
  for (const Input& input : inputs) rows += input.run.count;
  return rows;
}

int piece_rows(int rows, int stages, int least_rows, int most_rows) {
  const int wanted = stages > 1 ? std::clamp(rows / std::max(least_rows, 1), 1, kPiecesPerStage * stages) : 1;
  const int pieces = std::max(wanted, ceil_div(rows, most_rows));
  return std::min(round_up(ceil_div(rows, pieces), kPieceUnit), most_rows);
}

void cut_into_pieces(std::span<const Input> inputs, std::span<const int32_t> outputs, int most_rows,
                     std::vector<Piece>& pieces) {
  const int early_pieces = (rows_of(inputs) - 1) / most_rows;
  pieces.resize(early_pieces + 1);
  for (Piece& piece : pieces) {
    piece.inputs.clear();
    piece.outputs.clear();
  }

  Piece& last = pieces.back();
  int early_rows = 0, first_row = 0;
  for (auto output = outputs.begin(); const Input& input : inputs) {
    const int end = first_row + input.run.count;
    const int first_kept = std::min(output != outputs.end() ? *output : end, end - 1);
    const int early = std::min(first_kept - first_row, early_pieces * most_rows - early_rows);
    for (int done = 0; done < early;) {
      const int count = std::min(early - done, most_rows - early_rows % most_rows);
      pieces[early_rows / most_rows].inputs.push_back(part_of(input, done, count));
      done += count;
      early_rows += count;
    }
    last.inputs.push_back(part_of(input, early, input.run.count - early));
    for (; output != outputs.end() && *output < end; ++output) last.outputs.push_back(*output - early_rows);
    first_row = end;
  }
  std::erase_if(pieces, [](const Piece& piece) { return piece.inputs.empty(); });
}

}  // namespace terrace::model
