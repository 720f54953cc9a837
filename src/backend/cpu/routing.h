#pragma once

#include <memory>
#include <vector>

#include "backend/cpu/kernels.h"
#include "ops/census.h"
#include "ops/store.h"

namespace terrace::cpu {

/// What a device's mixtures share: the counts of their experts' uses, and the store if RAM cannot hold them all.
class Routing {
 public:
  explicit Routing(std::shared_ptr<ops::ExpertStore> store) : store_(std::move(store)) {}

  /// Returns the layer's number.
  int add_layer(const ops::MixtureWeights& weights, const Matrix& router);
  void finish_loading();

  void run(const ops::Step& step, const std::function<void()>& operations);
  void count(const ops::Step& step, const ops::ExpertUse& use);
  /// The next layer's, if the store wants its logits for this layer's rows. It has the shape and type of this one's.
  const Matrix* router_to_guess_with(int layer) const;

  /// Null if experts are read where they are mapped.
  ops::ExpertStore* store() const { return store_.get(); }
  std::vector<ops::LayerCensus> census() const;

 private:
  struct Layer {
    Matrix router;
    bool draft;
    std::vector<uint32_t> uses;
  };

  std::shared_ptr<ops::ExpertStore> store_;
  std::vector<Layer> layers_;
  std::vector<ops::ExpertUse> prompt_uses_;
};

}  // namespace terrace::cpu
