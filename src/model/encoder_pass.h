#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "model/checkpoint.h"
#include "model/operations.h"

namespace terrace::model {

/// An encoder's checkpoint loaded on a device. Both must outlive it. It has no head, and only the outputs go through
/// the last feed-forward block.
class EncoderPass {
 public:
  /// As for `Model`. `capacity` has scratch pages.
  EncoderPass(const Checkpoint& checkpoint, ops::Device& device, const ops::Capacity& capacity,
              bool release_pages = false);

  /// Gives `step`, whose rows are `tokens`, its embeddings and runs it. Returns the normalised hidden state of each
  /// output, which stays until the next call.
  std::span<const float> run(ops::Step& step, std::span<const int32_t> tokens);

 private:
  void gather(std::span<const int32_t> tokens, std::byte* rows);
  void apply_layers(const ops::Step& step, const ops::Step& outputs);

  const Checkpoint& checkpoint_;
  MatrixView table_;
  ops::Device& device_;
  std::vector<Layer> layers_;
  std::unique_ptr<ops::Read> last_read_;
  ops::Residual residual_;
  ops::Rows x_;
  std::vector<std::byte> embeddings_;  ///< unless the device has an inbox
  std::vector<float> hidden_;
  std::unique_ptr<ThreadPool> gatherers_;
};

}  // namespace terrace::model
