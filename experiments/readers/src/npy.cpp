// The format is a magic string, a version, the length of a header, the header and the elements. The
// header is a Python dictionary: {'descr': '<f8', 'fortran_order': False, 'shape': (100, 3), }
#include "npy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <bit>
#include <charconv>

#include "halp/emu/error.hpp"
#include "halp/emu/round.hpp"
#include "readers/limits.hpp"
#include "readers/text_reader.hpp"

namespace halp {
namespace {

/// What follows a key and its colon.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  const std::size_t colon = header.find(':', at);
  if (colon == std::string_view::npos) {
    throw InputError(fmt::format("is damaged: its header has no '{}'", key));
  }
  return trim(header.substr(colon + 1));
}

/// Takes a whole number off the text.
std::optional<std::size_t> take_count(std::string_view& text) {
  std::size_t count = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), count);
  if (result.ec != std::errc()) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(result.ptr - text.data()));
  return count;
}

void read_type(std::string_view text, NpyArray& array) {
  if (text.starts_with('[')) throw InputError("has named fields: save plain arrays instead");
  const std::string_view type = text.empty() ? text : text.substr(1, text.find(text[0], 1) - 1);
  if (type.starts_with("|O")) {
    throw InputError(
        "holds Python objects, which are pickled and never loaded. Save it with .astype(float), or "
        "labels with .astype(str)");
  }
  std::string_view digits = type.substr(std::min<std::size_t>(2, type.size()));
  const std::size_t size = take_count(digits).value_or(0);
  const bool ordered = type.starts_with('<') || type.starts_with('>');
  if (size > 0 && size <= most_line_bytes && digits.empty()) {
    array.kind = type[1];
    array.item_bytes = array.kind == 'U' ? 4 * size : size;
    array.big_endian = type[0] == '>';
    const bool fits = size <= 8 && std::has_single_bit(size);
    const bool known = array.is_text() || (array.kind == 'b' && size == 1) ||
                       (fits && (array.kind == 'i' || array.kind == 'u')) ||
                       (fits && array.kind == 'f' && size > 1);
    if (known && (ordered || (type[0] == '|' && (size == 1 || array.kind == 'S')))) return;
  }
  throw InputError(
      fmt::format("has the type {}, which is no bool, string, or integer or float of up to 64 bits",
                  quote(type)));
}

std::vector<std::size_t> read_shape(std::string_view text) {
  constexpr std::size_t most_axes = 64;
  std::vector<std::size_t> shape;
  for (char expected = '('; text.starts_with(expected) && shape.size() <= most_axes;
       expected = ',') {
    text = trim(text.substr(1));
    if (text.starts_with(')')) return shape;
    const std::optional<std::size_t> length = take_count(text);
    if (!length) break;
    shape.push_back(*length);
    text = trim(text.substr(text.starts_with('L') ? 1 : 0));  // Python 2 wrote 100L.
    if (text.starts_with(')')) return shape;
  }
  throw InputError("is damaged: its shape is not a tuple of lengths");
}

std::int64_t extend_sign(std::uint64_t bits, std::size_t bytes) {
  const std::size_t spare = 64 - 8 * bytes;
  return static_cast<std::int64_t>(bits << spare) >> spare;
}

}  // namespace

std::uint64_t NpyArray::word(std::size_t offset, std::size_t length) const {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < length; ++i) {
    bits = bits << 8 | static_cast<std::uint8_t>(bytes[offset + (big_endian ? i : length - 1 - i)]);
  }
  return bits;
}

std::size_t NpyArray::place(std::size_t index) const {
  if (!fortran_order) return index;
  std::size_t result = 0;
  for (auto length = shape.rbegin(); length != shape.rend(); index /= *length++) {
    result = result * *length + index % *length;
  }
  return result;
}

std::optional<double> NpyArray::number(std::size_t index) const {
  const std::uint64_t bits = word(start + place(index) * item_bytes, item_bytes);
  if (kind == 'b') return bits != 0;
  if (kind == 'f') {
    if (item_bytes == 2) return decode(bits, formats::fp16);
    if (item_bytes == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    return std::bit_cast<double>(bits);
  }
  const bool negative = kind == 'i' && extend_sign(bits, item_bytes) < 0;
  const std::uint64_t magnitude =
      negative ? 0 - static_cast<std::uint64_t>(extend_sign(bits, item_bytes)) : bits;
  if (64 - std::countl_zero(magnitude) - std::countr_zero(magnitude) > 53) return std::nullopt;
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

std::string NpyArray::text(std::size_t index) const {
  const std::size_t offset = start + place(index) * item_bytes;
  if (kind == 'i') return std::to_string(extend_sign(word(offset, item_bytes), item_bytes));
  if (kind == 'u') return std::to_string(word(offset, item_bytes));
  if (!is_text()) return fmt::format("{}", *number(index));
  std::string result = kind == 'S' ? bytes.substr(offset, item_bytes) : "";
  for (std::size_t i = 0; kind == 'U' && i < item_bytes; i += 4) {
    const auto point = static_cast<UChar32>(word(offset + i, 4));
    icu::UnicodeString::fromUTF32(&point, 1).toUTF8String(result);
  }
  return result.erase(result.find_last_not_of('\0') + 1);
}

std::string NpyArray::shape_text() const { return fmt::format("({})", fmt::join(shape, ", ")); }

NpyArray parse_npy(std::string bytes) {
  if (!bytes.starts_with("\x93NUMPY") || bytes.size() < 12 || bytes[6] < 1 || bytes[6] > 3) {
    throw InputError("is not in NumPy's format, versions 1 to 3");
  }
  const std::size_t header_start = bytes[6] == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t i = header_start; i-- > 8;)
    length = length << 8 | static_cast<std::uint8_t>(bytes[i]);
  if (length > bytes.size() - header_start) throw InputError("is cut short within its header");
  const std::string_view header = std::string_view(bytes).substr(header_start, length);

  NpyArray array;
  array.start = header_start + length;
  read_type(value_of(header, "descr"), array);
  const std::string_view order = value_of(header, "fortran_order");
  array.fortran_order = order.starts_with("True");
  if (!array.fortran_order && !order.starts_with("False")) {
    throw InputError("is damaged: its fortran_order is neither True nor False");
  }
  array.shape = read_shape(value_of(header, "shape"));

  constexpr std::size_t too_many = most_file_bytes + 1;
  std::size_t claimed = array.item_bytes;
  for (const std::size_t axis : array.shape) {
    claimed = std::min(claimed * std::min(axis, too_many), too_many);
  }
  if (claimed == 0) throw InputError(fmt::format("is empty: its shape is {}", array.shape_text()));
  if (claimed != bytes.size() - array.start) {
    throw InputError(fmt::format("is damaged: the shape {} does not fit the {} bytes that follow",
                                 array.shape_text(), bytes.size() - array.start));
  }
  array.bytes = std::move(bytes);
  return array;
}

}  // namespace halp
