#pragma once

#include <vector>

#include "model/operations.h"

namespace terrace::model {

/// The part of a step that a device reads at once.
struct Piece {
  std::vector<Input> inputs;
  std::vector<int32_t> outputs;
};

/// How many rows a piece of a prompt should have, so that `stages` devices can work on one each.
int piece_rows(int rows, int stages, int least_rows, int most_rows);

/// Cuts a step into pieces of `most_rows`. The last has the end of every run and all the outputs, so it leaves what the
/// whole step would for the head and the draft head; only that can make it longer.
void cut_into_pieces(std::span<const Input> inputs, std::span<const int32_t> outputs, int most_rows,
                     std::vector<Piece>& pieces);

int rows_of(std::span<const Input> inputs);

}  // namespace terrace::model
