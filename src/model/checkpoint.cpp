#include "model/checkpoint.h"

#include <algorithm>

#include "base/direct_file.h"
#include "base/error.h"
#include "base/file_watch.h"
#include "model/architecture.h"
#include "model/draft_layers.h"
#include "model/draft_search.h"
#include "model/keys.h"
#include "model/layers.h"
#include "model/rope.h"

namespace terrace::model {
namespace {

/// People who switch YaRN on often leave the stated context as it was.
int longest_context(const Source& source) {
  double context = source.get(keys::kContext);
  const RopeSettings rope = source.rope(head_size(source));
  if (const auto* yarn = std::get_if<YarnScaling>(&rope.scaling)) {
    context = std::clamp<double>(yarn->factor * yarn->original_context, context, keys::kContext.most);
  }
  return static_cast<int>(context);
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& path, const DraftHeadChoice& draft_head) {
  open(path, Purpose::chat);
  if (draft_head.where == DraftHeadChoice::Where::file) load_draft_head(draft_head.file, false, draft_head);
  if (draft_head.where == DraftHeadChoice::Where::search) search_for_draft_head(path, draft_head);
  watch_files();
}

Checkpoint::Checkpoint(const std::filesystem::path& path, Purpose purpose) {
  open(path, purpose);
  watch_files();
}

void Checkpoint::open(const std::filesystem::path& path, Purpose purpose) {
  std::error_code reported_on_opening;
  source_ = std::filesystem::is_directory(path, reported_on_opening) ? open_safetensors(path) : open_gguf(path);
  if (!source_->has_trunk()) fail("{} holds only a draft head, not a model", path.string());
  if (purpose != Purpose::chat) require_encoder(*source_, path, purpose);
  source_->set_purpose(purpose);
  weights_ = source_->architecture().assemble(*source_);
  source_->require_all_used();

  const auto* hyper = std::get_if<ops::HyperWeights>(&weights_.head_read);
  config_ = {
      .architecture = std::string(source_->architecture().name),
      .vocabulary = weights_.embeddings.rows,
      .context = longest_context(*source_),
      .width = weights_.embeddings.columns,
      .streams = hyper ? hyper->streams : 1,
      .layers = static_cast<int>(weights_.layers.size()),
      .purpose = purpose,
  };
}

void Checkpoint::load_draft_head(const std::filesystem::path& path, bool own_files, const DraftHeadChoice& choice) try {
  const Architecture& architecture = source_->architecture();
  if (architecture.assemble_draft == nullptr) fail("{} models have none", architecture.name);
  std::unique_ptr<Source> opened = own_files ? nullptr : open_gguf(path);
  Source& head = own_files ? *source_ : *opened;
  DraftWeights draft = architecture.assemble_draft(draft_parts(head, *source_, weights_, choice));
  head.require_draft_used();
  weights_.draft = std::move(draft);
  draft_source_ = std::move(opened);
  draft_path_ = path;
} catch (const Error& error) {
  fail("cannot use the draft head in {}: {}", path.string(), error.what());
}

void Checkpoint::search_for_draft_head(const std::filesystem::path& model, const DraftHeadChoice& choice) {
  if (source_->architecture().assemble_draft == nullptr) return;
  const auto consider = [&](const std::filesystem::path& path, bool own_files) {
    try {
      if (!weights_.draft) load_draft_head(path, own_files, choice);
    } catch (const Error& error) {
      ignored_draft_heads_.emplace_back(error.what());
    }
  };
  if (source_->draft_layer()) consider(model, true);
  for (const std::filesystem::path& file : draft_files_near(model)) consider(file, false);
}

Checkpoint::~Checkpoint() = default;

void Checkpoint::watch_files() {
  files_ = source_->files();
  if (draft_source_) std::ranges::copy(draft_source_->files(), std::back_inserter(files_));
  watch_ = std::make_unique<FileWatch>(files_);
}

void Checkpoint::guard(const std::function<void()>& work) const { watch_->guard(work); }

void Checkpoint::release_pages(bool drop_cache) const {
  for (const File* file : files_) {
    file->release_pages();
    if (drop_cache) drop_from_page_cache(*file);
  }
}

int64_t Checkpoint::bytes_held_in_ram() const {
  int64_t bytes = 0;
  for (const File* file : files_) bytes += file->bytes_held_in_ram();
  return bytes;
}

const Gguf* Checkpoint::gguf() const { return source_->gguf(); }

}  // namespace terrace::model
