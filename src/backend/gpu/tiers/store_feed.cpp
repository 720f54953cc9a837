#include "backend/gpu/tiers/store_feed.h"

#include "backend/gpu/uploader.h"

namespace terrace::gpu {

StoreFeed::StoreFeed(Context& context, ExpertLayers& layers, ops::ExpertStore& store)
    : context_(context), layers_(layers), store_(store) {
  // The other weights' buffers go first.
  context.storage().finish_uploads();
  memory_ = store.allocate();
}

void StoreFeed::upload(const std::function<std::byte*(ops::ExpertId)>& home) {
  Uploader uploader(context_.runtime());
  for (int l = 0; l < std::ssize(layers_); ++l) {
    const ExpertLayer& layer = layers_[l];
    std::vector<int32_t> wanted;
    for (int expert = 0; expert < layer.bank.count; ++expert) {
      if (home({l, expert}) != nullptr) store_.set_on_device({l, wanted.emplace_back(expert)}, true);
    }
    store_.visit(l, wanted, [&](std::span<const int32_t> group) {
      for (const int32_t expert : group) {
        const auto& [gate, up, down] = store_.experts(l)[expert];
        for (int part = 0; const MatrixView& view : {gate, up, down}) {
          uploader.add(view, home({l, expert}) + layer.offsets()[part], layer.format(part).tile_bytes);
          ++part;
        }
      }
      uploader.finish();
    });
  }
}

void StoreFeed::connect(bool may_pin) {
  store_.fill();
  if (may_pin) pin_ = context_.runtime().pin(memory_);
  for (ExpertLayer& layer : layers_) layer.mapped.resize(pinned() ? 3 * layer.bank.count : 0);
}

bool StoreFeed::hold(ops::ExpertId id) {
  if (!store_.hold(id)) return false;
  ExpertLayer& layer = layers_[id.layer];
  layer.experts[id.expert] = store_.experts(id.layer)[id.expert];
  for (int part = 0; pinned() && part < 3; ++part) {
    layer.mapped[3 * id.expert + part] = pin_.get() + (layer.parts(id.expert)[part].data - memory_.data());
  }
  return true;
}

void StoreFeed::release(ops::ExpertId id, bool has_arrived) {
  if (has_arrived) store_.set_on_device(id, true);
  store_.release(id);
}

}  // namespace terrace::gpu
