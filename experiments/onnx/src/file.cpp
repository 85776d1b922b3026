#include "file.hpp"

#include <google/protobuf/unknown_field_set.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>

#include "halp/emu/round.hpp"
#include "support/checksum.hpp"

namespace halp::onnx {
namespace {

namespace fs = std::filesystem;
namespace proto = ::onnx;

std::optional<Coding> find_coding(Type type) {
  switch (type) {
    case Type::fp16: return Coding{2, formats::fp16};
    case Type::bf16: return Coding{2, formats::bf16};
    case Type::fp32: return Coding{4, formats::fp32};
    case Type::fp64: return Coding{8, formats::fp64};
    case Type::boolean:
    case Type::uint8: return Coding{1};
    case Type::uint16: return Coding{2};
    case Type::uint32: return Coding{4};
    case Type::uint64: return Coding{8};
    case Type::int8: return Coding{.bytes = 1, .is_signed = true};
    case Type::int16: return Coding{.bytes = 2, .is_signed = true};
    case Type::int32: return Coding{.bytes = 4, .is_signed = true};
    case Type::int64: return Coding{.bytes = 8, .is_signed = true};
    default: return std::nullopt;
  }
}

/// The number whose code is the low bytes of `code`.
double number_of(std::uint64_t code, const Coding& coding) {
  const std::size_t spare = 64 - 8 * coding.bytes;
  code <<= spare;
  if (coding.is_signed) return static_cast<double>(static_cast<std::int64_t>(code) >> spare);
  return coding.real ? decode(code >> spare, *coding.real) : static_cast<double>(code >> spare);
}

/// ONNX keeps attributes in fp32, so an epsilon of 1e-5 is stored as 9.99999975e-6. This gives the
/// shortest decimal that is stored so, which is what the model's author wrote.
double as_written(float stored) {
  const std::string text = fmt::format("{}", stored);
  double number = stored;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// A message's `metadata_props`. Before release 1.16, ONNX knows only that there is such a `field`.
template <class Message>
Metadata metadata_of(const Message& message, [[maybe_unused]] int field) {
  Metadata metadata;
  if constexpr (requires { message.metadata_props(); }) {
    for (const auto& entry : message.metadata_props()) metadata[entry.key()] = entry.value();
  } else {
    for (int i = 0; i < message.unknown_fields().field_count(); ++i) {
      const auto& unknown = message.unknown_fields().field(i);
      proto::StringStringEntryProto entry;
      if (unknown.number() == field &&
          unknown.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
          entry.ParseFromString(unknown.length_delimited())) {
        metadata[entry.key()] = entry.value();
      }
    }
  }
  return metadata;
}

std::size_t size_of_file(const fs::path& path, std::string_view what) {
  std::error_code error;
  const std::size_t size = fs::file_size(path, error);
  if (error) refuse("{} cannot be read: {}", what, error.message());
  return size;
}

std::string read_part(const fs::path& path, std::size_t offset, std::size_t count,
                      std::string_view what) {
  std::string bytes(count, '\0');
  std::ifstream stream(path, std::ios::binary);
  stream.seekg(static_cast<std::streamoff>(offset));
  if (!stream.read(bytes.data(), static_cast<std::streamsize>(count))) {
    refuse("{} cannot be read: {}", what, std::strerror(errno));
  }
  return bytes;
}

bool is_own_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

class Parser {
 public:
  Parser(const std::optional<fs::path>& folder, std::size_t most_numbers)
      : folder_(folder), most_numbers_(most_numbers) {}

  File parse(std::string_view bytes) {
    proto::ModelProto model;
    if (bytes.starts_with("version https://git-lfs")) {
      refuse("it is only a Git LFS pointer. Fetch the model with `git lfs pull`");
    }
    if (bytes.starts_with("PK\3\4")) {
      refuse("it is a zip archive, as torch.save writes. Export it with torch.onnx.export");
    }
    if (bytes.size() > most_model_bytes ||
        !model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph()) {
      refuse("it is damaged, cut short, or not ONNX at all");
    }
    file_.checksum = crc_after(file_.checksum, bytes);
    for (const auto& set : model.opset_import()) {
      if (is_own_domain(set.domain())) file_.opset = set.version();
    }
    if (file_.opset == 0) refuse("it names no opset, so it is damaged or cut short");

    const proto::GraphProto& graph = model.graph();
    file_.metadata = metadata_of(graph, 16);
    if (graph.sparse_initializer_size() > 0) refuse("halp does not read its sparse tensors");
    for (const auto& tensor : graph.initializer()) {
      if (!file_.initializers.emplace(tensor.name(), array_of(tensor)).second) {
        refuse("two tensors are named {}", shown(tensor.name()));
      }
    }
    for (const auto& node : graph.node()) file_.nodes.push_back(node_of(node));
    for (const auto& value : graph.value_info()) {
      file_.value_metadata[value.name()] = metadata_of(value, 4);
    }
    for (const auto& input : graph.input()) {
      if (!file_.initializers.contains(input.name())) file_.inputs.push_back(input_of(input));
    }
    for (const auto& output : graph.output()) file_.outputs.push_back(output.name());
    return std::move(file_);
  }

 private:
  static FileInput input_of(const proto::ValueInfoProto& value) {
    if (!value.type().has_tensor_type()) refuse("its input {} is no tensor", shown(value.name()));
    const auto& tensor = value.type().tensor_type();
    FileInput input{value.name(), static_cast<Type>(tensor.elem_type()), std::nullopt};
    if (!tensor.has_shape()) return input;
    input.dims.emplace();
    for (const auto& dimension : tensor.shape().dim()) {
      input.dims->push_back(std::max<std::int64_t>(dimension.dim_value(), 0));
    }
    return input;
  }

  FileNode node_of(const proto::NodeProto& source) {
    FileNode node{
        .name = source.name(),
        .op = (is_own_domain(source.domain()) ? "" : source.domain() + "::") + source.op_type(),
        .inputs = {source.input().begin(), source.input().end()},
        .outputs = {source.output().begin(), source.output().end()},
        .metadata = metadata_of(source, 9)};
    for (const auto& given : source.attribute()) {
      auto& [array, texts] = node.attributes[given.name()];
      texts.assign(given.strings().begin(), given.strings().end());
      if (given.has_s()) texts.push_back(given.s());
      if (given.has_i()) array.numbers.push_back(static_cast<double>(given.i()));
      for (const std::int64_t x : given.ints()) array.numbers.push_back(static_cast<double>(x));
      if (given.has_f()) array.numbers.push_back(as_written(given.f()));
      for (const float x : given.floats()) array.numbers.push_back(as_written(x));
      array.type = given.has_f() || given.floats_size() > 0 ? Type::fp32 : Type::int64;
      array.dims = {array.numbers.size()};
      if (given.has_t()) array = array_of(given.t());
    }
    return node;
  }

  Array array_of(const proto::TensorProto& tensor) {
    Array array{.type = static_cast<Type>(tensor.data_type())};
    const std::optional<Coding> coding = find_coding(array.type);
    if (!coding) return array;
    double size = 1;
    for (const std::int64_t dimension : tensor.dims()) {
      if (dimension < 0 || array.dims.size() == most_axes) {
        refuse("tensor {} has a negative dimension, or over {}", shown(tensor.name()), most_axes);
      }
      array.dims.push_back(dimension);
      size *= static_cast<double>(dimension);
    }
    numbers_ += size;
    if (numbers_ > static_cast<double>(most_numbers_)) {
      refuse("it is too large for the memory: with {} it has {:.3g} numbers, and {:.3g} fit",
             shown(tensor.name()), numbers_, static_cast<double>(most_numbers_));
    }
    const std::size_t count = graph::size_of(array.dims);
    const bool external = tensor.data_location() == proto::TensorProto::EXTERNAL;
    const std::string outside = external ? external_data(tensor, count * coding->bytes) : "";
    const std::string_view raw = external ? outside : tensor.raw_data();
    std::vector<double>& numbers = array.numbers;
    numbers.reserve(raw.size() / coding->bytes);
    for (std::size_t at = 0; at + coding->bytes <= raw.size(); at += coding->bytes) {
      std::uint64_t code = 0;
      std::memcpy(&code, &raw[at], coding->bytes);
      numbers.push_back(number_of(code, *coding));
    }
    numbers.insert(numbers.end(), tensor.float_data().begin(), tensor.float_data().end());
    numbers.insert(numbers.end(), tensor.double_data().begin(), tensor.double_data().end());
    for (const auto code : tensor.int32_data()) numbers.push_back(number_of(code, *coding));
    for (const auto code : tensor.int64_data()) numbers.push_back(number_of(code, *coding));
    for (const auto code : tensor.uint64_data()) numbers.push_back(number_of(code, *coding));
    if (numbers.size() != count || raw.size() % coding->bytes != 0) {
      refuse("it is damaged: tensor {} has shape {}, but {} numbers", shown(tensor.name()),
             graph::text_of(array.dims), numbers.size());
    }
    return array;
  }

  std::string external_data(const proto::TensorProto& tensor, std::size_t count) {
    Metadata fields;
    for (const auto& entry : tensor.external_data()) fields[entry.key()] = entry.value();
    const std::string what =
        fmt::format("the data of {}, in {},", shown(tensor.name()), shown(fields["location"]));
    const auto number = [&](const char* key, std::size_t value) {
      if (!fields.contains(key)) return value;
      const std::string& text = fields[key];
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
      if (error != std::errc() || *end != '\0') refuse("{} has the {} {}", what, key, shown(text));
      return value;
    };
    if (!folder_) refuse("{} is external, but the model has no folder", what);
    // Links are followed first, so that none leads out of the folder. weakly_canonical() would not
    // follow one that comes after a part that is missing, as in "none/../link".
    std::error_code error;
    const fs::path folder = fs::canonical(*folder_, error);
    const fs::path path = fs::canonical(folder / fields["location"], error);
    if (error) refuse("{} cannot be read: {}", what, error.message());
    if (std::ranges::mismatch(folder, path).in1 != folder.end()) {
      refuse("{} lies outside the model's folder. Copy it there", what);
    }
    const std::size_t size = size_of_file(path, what);
    const std::size_t offset = number("offset", 0);
    if (offset > size || count > size - offset || number("length", count) != count) {
      refuse("{} is damaged or cut short: {} bytes are needed from byte {} on, and it has {}", what,
             count, offset, size);
    }
    std::string bytes = read_part(path, offset, count, what);
    file_.checksum = crc_after(file_.checksum, bytes);
    return bytes;
  }

  const std::optional<fs::path>& folder_;
  std::size_t most_numbers_;
  double numbers_ = 0;
  File file_;
};

}  // namespace

Coding coding_of(Type type) {
  if (const std::optional<Coding> coding = find_coding(type)) return *coding;
  const int code = static_cast<int>(type);
  const std::string name = proto::TensorProto_DataType_IsValid(code)
                               ? std::string(proto::TensorProto_DataType_Name(code))
                               : std::to_string(code);
  refuse(
      "halp cannot hold ONNX's type {}: only integers of 8 to 64 bits, booleans, and floats of "
      "16 to 64 bits",
      name);
}

std::string read_bytes(const fs::path& path) {
  const std::size_t size = size_of_file(path, "it");
  if (size > most_model_bytes) {
    refuse("it has {} bytes, but an ONNX file has under 2 GiB. Save its weights as external data",
           size);
  }
  return read_part(path, 0, size, "it");
}

File parse_file(std::string_view bytes, const std::optional<fs::path>& folder,
                std::size_t most_numbers) {
  return Parser(folder, most_numbers).parse(bytes);
}

std::string shown(std::string_view name) {
  constexpr std::size_t longest = 200;
  return fmt::format("{:?}{}", name.substr(0, longest), name.size() > longest ? "..." : "");
}

}  // namespace halp::onnx
