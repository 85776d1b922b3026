#include "halp/experiments/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

#include "halp/emu/error.hpp"
#include "halp/emu/round.hpp"
#include "readers/text_reader.hpp"
#include "support/available_memory.hpp"

namespace halp {
namespace {

using Json = nlohmann::json;

constexpr std::size_t length_bytes = 8;
constexpr std::array<std::pair<std::string_view, Format>, 4> float_types{{{"F16", formats::fp16},
                                                                          {"BF16", formats::bf16},
                                                                          {"F32", formats::fp32},
                                                                          {"F64", formats::fp64}}};

std::uint64_t from_little_endian(std::string_view bytes) {
  std::uint64_t word = 0;
  for (std::size_t i = bytes.size(); i-- > 0;)
    word = word << 8 | static_cast<std::uint8_t>(bytes[i]);
  return word;
}

template <class Word>
void append_little_endian(std::string& bytes, Word word) {
  for (std::size_t i = 0; i < sizeof(Word); ++i) bytes += static_cast<char>(word >> 8 * i);
}

/// What a file that is often taken for one of these really is.
std::string_view advice_for(std::string_view start) {
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\2")) {
    return ". If torch.save wrote it, use safetensors.torch.save_file instead";
  }
  if (start.starts_with("\x89HDF"))
    return ", but HDF5, as a trace or a checkpoint is. See --save-weights";
  if (start.starts_with("\x1f\x8b")) return ", but compressed: unpack it";
  return start.starts_with("version ") ? ", but a pointer of Git LFS: run `git lfs pull`" : "";
}

/// The library itself would take -1 or 1.5 for a count.
std::optional<std::vector<std::size_t>> counts_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), std::mem_fn(&Json::is_number_unsigned))) {
    return std::nullopt;
  }
  return list->get<std::vector<std::size_t>>();
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path_, error);
  if (error == std::errc::not_supported) fail("is not a regular file");
  if (error) fail("cannot be opened: " + error.message());
  file_.open(path_, std::ios::binary);
  if (!file_) fail(fmt::format("cannot be opened: {}", std::strerror(errno)));
  if (size <= length_bytes) fail(fmt::format("is cut short, at {} bytes", size));

  const std::string start = read(0, length_bytes + 1);
  if (start.back() != '{') fail(fmt::format("is no safetensors file{}", advice_for(start)));
  const std::size_t length = from_little_endian(start.substr(0, length_bytes));
  if (length > most_header_bytes) {
    fail(fmt::format("has a header of {} bytes, above the limit of {}", length, most_header_bytes));
  }
  data_start_ = length_bytes + length;
  if (data_start_ > size) fail(fmt::format("is cut short within its header, at {} bytes", size));
  // At worst each byte opens a list, which takes some 80 bytes.
  if (length > 1U << 20 && 80 * length > available_memory()) {
    fail("has a header that is too large for the memory that is free");
  }
  parse_header(read(length_bytes, length));
  require_filled(size - data_start_);
}

std::string SafetensorsFile::read(std::size_t first, std::size_t count) {
  std::string bytes(count, '\0');
  file_.seekg(static_cast<std::streamoff>(first)).read(bytes.data(), std::ssize(bytes));
  if (!file_) fail("cannot be read to its end");
  return bytes;
}

// Nothing here copies a JSON value, as that recurses to any depth.
void SafetensorsFile::parse_header(const std::string& header) {
  const Json json = Json::parse(header, nullptr, false);
  if (!json.is_object()) fail("is damaged: its header is no JSON object");
  for (const auto& [name, entry] : json.items()) {
    if (name == "__metadata__") {
      for (const auto& [key, text] : entry.items()) {
        if (text.is_string()) metadata_[key] = text.get<std::string>();
      }
      continue;
    }
    const auto dims = counts_at(entry, "shape");
    const auto offsets = counts_at(entry, "data_offsets");
    if (!dims || !offsets || offsets->size() != 2 || offsets->front() > offsets->back() ||
        !entry.contains("dtype") || !entry["dtype"].is_string()) {
      fail(fmt::format("is damaged: {} lacks a valid dtype, shape or data_offsets", quote(name)));
    }
    tensors_[name] = {entry["dtype"].get<std::string>(), *dims, offsets->front(), offsets->back()};
  }
}

void SafetensorsFile::require_filled(std::size_t bytes) const {
  std::vector<std::pair<std::size_t, std::size_t>> spans;
  spans.reserve(tensors_.size());
  for (const auto& [name, entry] : tensors_) spans.emplace_back(entry.begin, entry.end);
  std::ranges::sort(spans);
  std::size_t filled = 0;
  for (const auto& [begin, end] : spans) {
    if (begin != std::exchange(filled, end))
      fail("is damaged: its tensors overlap, or leave a gap");
  }
  if (filled == bytes) return;
  fail(fmt::format("is {}: its tensors take {} bytes, but {} follow the header",
                   filled > bytes ? "cut short" : "damaged", filled, bytes));
}

std::vector<double> SafetensorsFile::values(const std::string& name) {
  const Entry& entry = tensors_.at(name);
  const auto* type =
      std::ranges::find(float_types, entry.dtype, [](auto& row) { return row.first; });
  if (type == float_types.end()) {
    fail(fmt::format("holds {} in {}, but only F16, BF16, F32 and F64 are read", quote(name),
                     quote(entry.dtype)));
  }
  const auto width = static_cast<std::size_t>(type->second.bits() / 8);
  auto needed = static_cast<double>(width);  // A double cannot wrap round.
  for (const std::size_t dim : entry.dims) needed *= static_cast<double>(dim);
  const std::size_t size = entry.end - entry.begin;
  if (needed != static_cast<double>(size)) {
    fail(fmt::format("is damaged: {} has {} bytes, but its shape needs {}", quote(name), size,
                     needed));
  }
  const std::string bytes = read(data_start_ + entry.begin, size);
  std::vector<double> values(size / width);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = decode(from_little_endian({&bytes[i * width], width}), type->second);
  }
  return values;
}

void SafetensorsFile::fail(std::string_view cause) const {
  throw InputError(fmt::format("the weights file '{}' {}", path_.string(), cause));
}

std::string to_safetensors(const std::map<std::string, HostArray>& tensors,
                           const std::map<std::string, std::string>& metadata) {
  const bool floats = std::ranges::all_of(tensors, [](const auto& tensor) {
    return std::ranges::all_of(tensor.second.values,
                               [](double x) { return static_cast<float>(x) == x; });
  });
  Json json{{"__metadata__", metadata}};
  std::size_t end = 0;
  for (const auto& [name, array] : tensors) {
    const std::size_t begin = std::exchange(end, end + array.values.size() * (floats ? 4 : 8));
    json[name] = {
        {"dtype", floats ? "F32" : "F64"}, {"shape", array.dims}, {"data_offsets", {begin, end}}};
  }
  std::string header = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  header.resize((header.size() + 7) / 8 * 8, ' ');  // So that the numbers are aligned.

  std::string bytes;
  bytes.reserve(length_bytes + header.size() + end);
  append_little_endian(bytes, std::uint64_t{header.size()});
  bytes += header;
  for (const auto& [name, array] : tensors) {
    for (const double x : array.values) {
      floats ? append_little_endian(bytes, std::bit_cast<std::uint32_t>(static_cast<float>(x)))
             : append_little_endian(bytes, std::bit_cast<std::uint64_t>(x));
    }
  }
  return bytes;
}

}  // namespace halp
