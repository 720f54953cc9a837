#pragma once

#include <filesystem>
#include <string_view>

namespace terrace::model {

class Source;

/// A model that embeds or reranks is an encoder: it reads each input once, and has one result for it.
enum class Purpose { chat, embedding, reranking };

std::string_view name_of(Purpose purpose);

/// What the files at `path` say they are for; chat if they do not say, as is usual with a reranker's safetensors.
Purpose stated_purpose(const std::filesystem::path& path);
/// The same, but failing that what the model's `name` suggests.
Purpose purpose_of(const std::filesystem::path& path, std::string_view name);

/// Fails unless the files can serve `purpose` by the rules of Qwen3's embedders and rerankers.
void require_encoder(const Source& source, const std::filesystem::path& path, Purpose purpose);

}  // namespace terrace::model
