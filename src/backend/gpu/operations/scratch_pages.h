#pragma once

#include "backend/gpu/context.h"

namespace terrace::gpu {

/// What an attention layer of an encoder has beside its own pages. See ops::Capacity::scratch_pages.
class ScratchPages {
 public:
  /// `cache` has the layer's own pages. On an encoder's device it gets the scratch pages in their place.
  ScratchPages(Context& context, ops::Kept& kept, KvCache& cache);

  /// Makes the step's shares and keeps.
  void copy(const ops::Step& step) const;

 private:
  Context& context_;
  KvCache own_, scratch_;
};

}  // namespace terrace::gpu
