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
  if (may_pin) pin_ = context_.runtime().pin(memory_, Access::write);
  for (ExpertLayer& layer : layers_) layer.mapped.resize(pinned() ? 3 * layer.bank.count : 0);
  if (!pinned()) return;
  first_sources_ = first_sources(layers_);
  const size_t bytes = first_sources_.back() * sizeof(std::byte*);
  offers_ = context_.runtime().allocate_host(bytes);
  std::fill_n(offers_.get(), bytes, std::byte{});
}

std::array<std::byte*, 3> StoreFeed::pinned_parts(const ops::FeedForwardWeights& expert) const {
  const auto pinned = [this](const MatrixView& view) { return pin_.get() + (view.data - memory_.data()); };
  return {pinned(expert.gate), pinned(expert.up), pinned(expert.down)};
}

void StoreFeed::renew_offers() {
  auto* offers = reinterpret_cast<std::byte**>(offers_.get());
  store_.offer([&](ops::ExpertId id, bool is_offered) {
    const auto parts = is_offered ? pinned_parts(store_.experts(id.layer)[id.expert]) : std::array<std::byte*, 3>{};
    std::ranges::copy(parts, offers + first_sources_[id.layer] + 3 * id.expert);
    offers_changed_ = true;
  });
}

void StoreFeed::send_offers(const std::byte** sources) {
  renew_offers();
  if (!std::exchange(offers_changed_, false)) return;
  copy_table(context_.runtime(), sources, offers_.get(), first_sources_.back() * int64_t{sizeof(std::byte*)});
}

ExpertLayer StoreFeed::sample_like(const ExpertLayer& layer) const {
  const auto [gate, up, down] = layer.parts(0);
  const int64_t expert_bytes = gate.bytes() + up.bytes() + down.bytes();
  ExpertLayer sample = layer;
  sample.bank.count = std::min(layer.bank.count, static_cast<int>(std::ssize(memory_) / expert_bytes));
  sample.mapped.clear();
  const std::byte* next = memory_.data();
  for (ops::FeedForwardWeights& expert : std::span(sample.experts).first(sample.bank.count)) {
    for (MatrixView* view : {&expert.gate, &expert.up, &expert.down})
      view->data = std::exchange(next, next + view->bytes());
    if (pinned()) std::ranges::copy(pinned_parts(expert), std::back_inserter(sample.mapped));
  }
  return sample;
}

bool StoreFeed::hold(ops::ExpertId id) {
  if (!store_.hold(id)) return false;
  ExpertLayer& layer = layers_[id.layer];
  layer.experts[id.expert] = store_.experts(id.layer)[id.expert];
  if (pinned()) std::ranges::copy(pinned_parts(layer.experts[id.expert]), &layer.mapped[3 * id.expert]);
  return true;
}

void StoreFeed::release(ops::ExpertId id, bool has_arrived) {
  if (has_arrived) store_.set_on_device(id, true);
  store_.release(id);
}

}  // namespace terrace::gpu
