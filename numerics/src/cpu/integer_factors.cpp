#include "cpu/integer_factors.hpp"

#include <atomic>
#include <cmath>
#include <mutex>

#include "cpu/map_kernels.hpp"

namespace halp::cpu {
namespace {

/// The elements that are converted at a time, so that their floats stay in the L1 cache.
constexpr std::size_t strip = 4096;
constexpr std::array<std::int8_t, strip> zeros{};

double steps_in(const Format& format, double value) { return value / format.min_positive(); }

bool counts_fit_bytes(const Format& format) {
  // Without subnormal numbers, the least positive value is more than one step.
  return ByteCode::of(format) && format.subnormals == Subnormals::gradual &&
         steps_in(format, format.max()) <= 127;
}

}  // namespace

bool sums_are_exact(const Format& a, const Format& b, std::size_t terms) {
  if (!counts_fit_bytes(a) || !counts_fit_bytes(b)) return false;
  const double most =
      steps_in(a, a.lowest()) * steps_in(b, b.lowest()) * static_cast<double>(terms);
  return most <= 0x1p24 && a.min_positive() * b.min_positive() <= 0x1p100;
}

std::optional<QuadFactors> IntegerFactors::operator()(const Tensor& a, const Tensor& b,
                                                      const std::array<BlockLayout, 2>& axes,
                                                      std::size_t terms) {
  const Format& a_format = a.precision().format;
  const Format& b_format = b.precision().format;
  if (!sums_are_exact(a_format, b_format, terms) || !plan_quads({}, {})) return std::nullopt;
  const std::optional<Counts> left = count(a, counts_[0]);
  const std::optional<Counts> right = left ? count(b, counts_[1]) : std::nullopt;
  if (!left || !right) return std::nullopt;
  std::optional<Quads> quads = plan_quads(left->range, right->range);
  if (!quads) return std::nullopt;
  quads->unit = static_cast<float>(a_format.min_positive() * b_format.min_positive());
  return QuadFactors{arrange(left->first, axes[0], quads->offset, words_[0]),
                     arrange(right->first, axes[1], 0, words_[1]), *quads};
}

std::optional<IntegerFactors::Counts> IntegerFactors::count(const Tensor& tensor, Buffer& buffer) {
  const ByteCode* const code = byte_code(tensor);
  const ByteCode counting{.least = static_cast<float>(tensor.precision().format.min_positive())};
  const bool ready = code != nullptr && code->kind == ByteCode::Kind::integer;
  std::uint8_t* const bytes =
      ready ? all_bytes(tensor) + tensor.offset() : buffer.reserve<std::uint8_t>(tensor.size());
  const auto* const counts = reinterpret_cast<const std::int8_t*>(bytes);
  Range range;
  std::mutex range_mutex;
  std::atomic<bool> finite = true;
  const auto work = [&](std::size_t begin, std::size_t end, void* scratch) {
    for (std::size_t first = begin; !ready && first < end; first += strip) {
      const std::size_t size = std::min(strip, end - first);
      float* const values = code ? static_cast<float*>(scratch) : elements<float>(tensor) + first;
      if (code != nullptr) {
        decode(*code, all_bytes(tensor), tensor.offset() + first, size, 1, values);
      } else if (!std::isfinite(largest_of(values, size))) {
        finite = false;
        return;
      }
      encode(counting, values, size, bytes + first);
    }
    const Range part = range_of(counts + begin, end - begin);
    const std::scoped_lock lock(range_mutex);
    range = {std::min(range.least, part.least), std::max(range.most, part.most)};
  };
  pool_.split(tensor.size(), pool_.worthwhile(tensor.size() / (ready ? 32 : 3)),
              strip * sizeof(float), work);
  if (!finite) return std::nullopt;
  return Counts{counts, range};
}

// A line's last word is filled up with zeros, at least in b.
Elements IntegerFactors::arrange(const std::int8_t* counts, const BlockLayout& axis, int offset,
                                 Buffer& buffer) {
  const std::size_t length = axis.length;
  const std::size_t inner = axis.inner;
  const bool in_words = inner == 1 && length % 4 == 0;
  if (in_words && offset == 0 && reinterpret_cast<std::uintptr_t>(counts) % 4 == 0) {
    return {counts, false};
  }
  const std::size_t quads = ceil_div(length, 4);
  const std::size_t size = 4 * axis.outer * quads * inner;
  std::uint8_t* const words = buffer.reserve<std::uint8_t>(size);
  const auto copy = [offset](const std::int8_t* from, std::size_t count, std::uint8_t* to) {
    std::transform(from, from + count, to,
                   [offset](std::int8_t x) { return static_cast<std::uint8_t>(x + offset); });
  };
  const auto copy_lines = [&](std::size_t begin, std::size_t end, void* /*scratch*/) {
    if (in_words)
      return copy(counts + begin * length, (end - begin) * length, words + begin * length);
    std::fill(words + 4 * begin * quads, words + 4 * end * quads, 0);
    for (std::size_t i = begin; i < end; ++i)
      copy(counts + i * length, length, words + 4 * i * quads);
  };
  const auto interleave_rows = [&](std::size_t begin, std::size_t end, void* /*scratch*/) {
    for (std::size_t i = begin; i < end; ++i) {
      const std::size_t row = i % quads * 4;
      const std::int8_t* const from = counts + (i / quads * length + row) * inner;
      for (std::size_t done = 0; done < inner; done += strip) {
        std::array<const std::int8_t*, 4> rows{};
        for (std::size_t r = 0; r < 4; ++r) {
          rows[r] = row + r < length ? from + r * inner + done : zeros.data();
        }
        interleave(rows, std::min(strip, inner - done), offset, words + 4 * (i * inner + done));
      }
    }
  };
  const std::size_t threads = pool_.worthwhile(size / 16);
  inner == 1 ? pool_.split(axis.outer, threads, 0, copy_lines)
             : pool_.split(axis.outer * quads, threads, 0, interleave_rows);
  return {words, false};
}

}  // namespace halp::cpu
