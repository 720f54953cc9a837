#include "backend/gpu/operations/scratch_pages.h"

#include "backend/gpu/kernels/page_arguments.h"

namespace terrace::gpu {

ScratchPages::ScratchPages(Context& context, ops::Kept& kept, KvCache& cache) : context_(context), own_(cache) {
  if (!context.capacity().encodes()) return;
  if (kept.scratch_keys == nullptr) {
    const int64_t values = int64_t{context.capacity().scratch_pages} * ops::kPageTokens * cache.heads * cache.head_size;
    kept.scratch_keys = context.storage().allocate<uint16_t>(values);
    kept.scratch_values = context.storage().allocate<uint16_t>(values);
  }
  cache.keys = kept.scratch_keys;
  cache.values = kept.scratch_values;
  scratch_ = cache;
}

void ScratchPages::copy(const ops::Step& step) const {
  const auto launch = [&](const ops::PageCopy* copies, size_t count) {
    if (count == 0) return;
    const kernels::CopyPages task{
        .copies = copies, .scratch = scratch_, .own = own_, .scratch_pages = context_.capacity().scratch_pages};
    context_.launch({"attention.share"}, task, {static_cast<int>(count), own_.heads, 2});
  };
  launch(context_.step().shares, step.shares.size());
  launch(context_.step().keeps, step.keeps.size());
}

}  // namespace terrace::gpu
