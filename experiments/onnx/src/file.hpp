// An ONNX file as plain structs. Only file.cpp sees protobuf, whose headers are slow to compile.
#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <map>

#include "halp/emu/error.hpp"
#include "halp/nn/graph.hpp"

namespace halp::onnx {

using graph::Dims;

/// The element types that halp can hold, with ONNX's codes. A file may have others.
enum class Type : int {
  none = 0,
  fp32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  fp16 = 10,
  fp64 = 11,
  uint32 = 12,
  uint64 = 13,
  bf16 = 16,
};

/// How the elements of a type are coded.
struct Coding {
  std::size_t bytes;
  std::optional<Format> real{};  // None for whole numbers.
  bool is_signed = false;
};
/// \throws InputError for a type that halp cannot hold, such as strings.
Coding coding_of(Type type);
inline bool is_real(Type type) { return coding_of(type).real.has_value(); }

/// A tensor of the file. Of a type that halp cannot hold, it has no numbers.
struct Array {
  Type type{};
  Dims dims{};
  std::vector<double> numbers{};
};

/// A number or a list of them is an array of one dimension.
struct Attribute {
  Array array;
  std::vector<std::string> texts;
};

using Metadata = std::map<std::string, std::string, std::less<>>;

struct FileNode {
  std::string name;
  std::string op;                   // With its domain in front, unless that is ONNX's own.
  std::vector<std::string> inputs;  // One that is left out has no name.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  Metadata metadata;
};

/// An input that is given at each run.
struct FileInput {
  std::string name;
  Type type;
  std::optional<Dims> dims;  // A dimension that is left open is 0.
};

struct File {
  std::int64_t opset = 0;
  Metadata metadata;  // Of its graph.
  std::vector<FileNode> nodes;
  std::map<std::string, Array> initializers;
  std::map<std::string, Metadata> value_metadata;
  std::vector<FileInput> inputs;
  std::vector<std::string> outputs;
  std::uint32_t checksum = 0;  // The CRC-32 of its bytes, and then of its external data.
};

/// Protobuf's limit. Larger models keep their weights in other files, as external data.
constexpr std::size_t most_model_bytes = (std::size_t{1} << 31) - 1;
constexpr std::size_t most_axes = 16;

/// The bytes of a model's file. \throws InputError
std::string read_bytes(const std::filesystem::path& path);
/// External data must lie within `folder`; without one, there must be none. \throws InputError
File parse_file(std::string_view bytes, const std::optional<std::filesystem::path>& folder,
                std::size_t most_numbers);

/// A name from a file, for a message: in quotes, cut short, and with control characters escaped.
std::string shown(std::string_view name);

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw InputError(fmt::format(message, std::forward<Arguments>(arguments)...));
}

}  // namespace halp::onnx
