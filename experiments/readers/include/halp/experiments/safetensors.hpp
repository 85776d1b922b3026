/// \file
/// The safetensors format: the length of a JSON header in eight bytes, that header, and the bytes
/// of the tensors that it lists.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace halp {

/// Numbers in any number of dimensions.
struct HostArray {
  std::vector<std::size_t> dims;  ///< The last varies fastest.
  std::vector<double> values;     ///< The elements.
};

/// An open file. A tensor is read only when it is asked for, so a file of any size opens quickly.
/// Every fault is an InputError that names the file.
class SafetensorsFile {
 public:
  /// The format's own limit on the bytes of the header.
  static constexpr std::size_t most_header_bytes = 100'000'000;

  /// What the header says of a tensor.
  struct Entry {
    std::string dtype;              ///< Such as "F32".
    std::vector<std::size_t> dims;  ///< Its dimensions.
    std::size_t begin = 0;          ///< Its first byte, counted from the end of the header.
    std::size_t end = 0;            ///< One past its last.
  };

  /// Reads the header, and checks that its tensors fill the rest of the file.
  explicit SafetensorsFile(std::filesystem::path path);

  /// The tensors, by name.
  const std::map<std::string, Entry>& tensors() const { return tensors_; }
  /// The header's free text.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  /// The numbers of one of tensors(), which must be in F16, BF16, F32 or F64.
  std::vector<double> values(const std::string& name);

  /// Throws an InputError that names the file.
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  std::string read(std::size_t first, std::size_t count);
  void parse_header(const std::string& header);
  void require_filled(std::size_t bytes) const;

  std::filesystem::path path_;
  std::ifstream file_;
  std::size_t data_start_ = 0;
  std::map<std::string, Entry> tensors_;
  std::map<std::string, std::string> metadata_;
};

/// The bytes of a file. It is in F32 if that holds every number exactly, and else in F64.
std::string to_safetensors(const std::map<std::string, HostArray>& tensors,
                           const std::map<std::string, std::string>& metadata);

}  // namespace halp
