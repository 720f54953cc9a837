#include "format/hub/preview.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "format/byte_reader.h"
#include "format/gguf.h"
#include "format/safetensors.h"

namespace terrace::hub {
namespace {

/// A GGUF does not state its header's length, so the part that is fetched grows until the header ends in it.
constexpr int64_t kFirstPieceBytes = 64 << 10, kGrowth = 4;
constexpr size_t kMostConstantBytes = 64 << 10;

using Bytes = std::span<const std::byte>;

/// The tensors whose values decide whether a model is valid. Zeros serve for all others.
std::vector<Bytes> gguf_constants(Bytes file) {
  std::vector<Bytes> constants;
  for (const Tensor& tensor : parse_gguf(file).tensors) {
    if (tensor.name == "rope_freqs.weight") constants.push_back(tensor.bytes);
  }
  return constants;
}

std::vector<Bytes> safetensors_constants(Bytes file) {
  std::vector<Bytes> constants;
  for (const IntegerBuffer& buffer : parse_safetensors(file).integer_buffers) constants.push_back(buffer.bytes);
  return constants;
}

using ConstantFinder = std::vector<Bytes> (*)(Bytes);

bool holds_header(std::string_view start, ConstantFinder parse) try {
  parse(std::as_bytes(std::span(start)));
  return true;
} catch (const HeaderCutShort&) {
  return false;
} catch (const Error&) {
  return true;  // the tensors are missing, or else the whole file will show the same fault
}

std::string fetch_header(const RemoteFile& file, Remote& remote, ConstantFinder parse) {
  const int64_t most = std::min<int64_t>(file.listed.size, kMaxHeaderBytes);
  std::string start;
  for (int64_t end = kFirstPieceBytes; std::ssize(start) < most && !holds_header(start, parse); end *= kGrowth) {
    start += remote.read(file, std::ssize(start), std::min(end, most));
  }
  return start;
}

}  // namespace

std::filesystem::path add_preview(StandIn& stand_in, const RemoteFile& file, Remote& remote) {
  std::filesystem::path path = stand_in.add(file.place, file.listed.size);
  if (path.extension() != ".gguf" && path.extension() != ".safetensors") {
    stand_in.write(file.place, 0, remote.read_whole(file));
    return path;
  }
  const ConstantFinder find_constants = path.extension() == ".gguf" ? gguf_constants : safetensors_constants;
  const std::string header = fetch_header(file, remote, find_constants);
  stand_in.write(file.place, 0, header);

  const File mapped(path);
  std::vector<Bytes> constants;
  try {
    constants = find_constants(mapped.bytes());
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
  for (const Bytes constant : constants) {
    const int64_t first = constant.data() - mapped.bytes().data(), end = first + std::ssize(constant);
    if (constant.size() > kMostConstantBytes || end <= std::ssize(header)) continue;
    stand_in.write(file.place, first, remote.read(file, first, end));
  }
  return path;
}

}  // namespace terrace::hub
