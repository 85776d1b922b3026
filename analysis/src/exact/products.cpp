#include "exact/products.hpp"

#include <algorithm>
#include <bit>
#include <optional>

namespace halp::exact {
namespace {

/// Twelve bits beyond a mantissa cover the slices and the products that are left out.
constexpr int bits_kept = Packed::bits + 12;

/// A sum of products, in two's complement. It needs bits_kept and the 63 of one diagonal.
using Long = std::array<std::uint64_t, 4>;

/// The bits that are set anywhere in a tensor weigh less than 2^top and at least 2^bottom.
struct Extent {
  int top = 0;
  int bottom = 0;
};

int trailing_zeros(const Packed& x) {
  std::size_t word = 0;
  while (x.mantissa[word] == 0) ++word;
  return static_cast<int>(64 * word) + std::countr_zero(x.mantissa[word]);
}

/// Nothing if an element is not finite.
std::optional<Extent> extent_of(std::span<const Packed> elements) {
  Extent all{std::numeric_limits<int>::min(), std::numeric_limits<int>::max()};
  for (const Packed& x : elements) {
    if (x.kind == Packed::Kind::zero) continue;
    if (x.kind != Packed::Kind::normal) return std::nullopt;
    all.top = std::max(all.top, x.exponent + 1);
    all.bottom = std::min(all.bottom, x.exponent + 1 - Packed::bits + trailing_zeros(x));
  }
  return all.top > all.bottom ? all : Extent{};
}

/// The slices from the top down, as far as any bit is set: examples need two or three.
std::vector<Tensor> cut(Engine& cpu, const Factor& factor, Extent extent, Slicing slicing) {
  const std::uint64_t mask = (std::uint64_t{1} << slicing.width) - 1;
  std::vector<Tensor> slices;
  std::vector<double> digits(factor.elements.size());
  for (int top = extent.top; top > extent.bottom && std::ssize(slices) < slicing.depth;) {
    top -= slicing.width;
    std::ranges::transform(factor.elements, digits.begin(), [&](const Packed& x) {
      const auto digit = static_cast<std::int64_t>(
          bits_from(x.mantissa, top - (x.exponent + 1 - Packed::bits)) & mask);
      return static_cast<double>(digit * (x.negative ? -1 : 1));
    });
    cpu.backend().upload(digits, 0, slices.emplace_back(cpu.empty(factor.shape, {formats::fp32})));
  }
  return slices;
}

// sum = sum·2^shift + term
void shift_and_add(Long& sum, int shift, std::int64_t term) {
  std::uint64_t below = 0;
  std::uint64_t carry = 0;
  auto addend = static_cast<std::uint64_t>(term);
  for (std::uint64_t& word : sum) {
    const std::uint64_t shifted = word << shift | below;
    const std::uint64_t partial = shifted + addend;
    below = word >> (64 - shift);
    word = partial + carry;
    carry =
        static_cast<std::uint64_t>(partial < shifted) | static_cast<std::uint64_t>(word < carry);
    addend = static_cast<std::uint64_t>(term >> 63);
  }
}

/// sum·2^exponent, truncated.
Packed pack(Long sum, int exponent) {
  Packed x{.negative = sum.back() >> 63 != 0};
  bool carry = true;
  for (std::size_t i = 0; x.negative && i < sum.size(); ++i) {
    sum[i] = ~sum[i] + (carry ? 1 : 0);
    carry = carry && sum[i] == 0;
  }
  int length = 0;
  for (std::size_t i = 0; i < sum.size(); ++i) {
    if (sum[i] != 0) length = static_cast<int>(64 * i + std::bit_width(sum[i]));
  }
  if (length == 0) return x;
  for (std::size_t i = 0; i < x.mantissa.size(); ++i) {
    x.mantissa[i] = bits_from(sum, length - Packed::bits + static_cast<int>(64 * i));
  }
  x.exponent = exponent + length - 1;
  x.kind = Packed::Kind::normal;
  return x;
}

/// Stands for the exponent of a line that has only zeros.
constexpr int no_exponent = std::numeric_limits<int>::min();

/// The rows of a matrix, or its columns.
struct Lines {
  /// Calls `visit` with each element that is neither zero nor special, and the number of its line.
  template <class Visit>
  void for_each(std::span<Packed> x, const Visit& visit) const {
    const std::size_t width = shape.columns();
    for (std::size_t row = 0; row * width < x.size(); ++row) {
      for (std::size_t column = 0; column < width; ++column) {
        Packed& element = x[row * width + column];
        if (element.kind == Packed::Kind::normal) visit(element, columns ? column : row);
      }
    }
  }

  Shape shape;
  bool columns;
};

/// Gives each line's greatest element the exponent 0, and returns the exponents that they had.
std::vector<int> normalize(std::span<Packed> x, const Lines& lines) {
  std::vector<int> tops(lines.columns ? lines.shape.columns() : lines.shape.rows(), no_exponent);
  lines.for_each(x, [&](const Packed& element, std::size_t line) {
    tops[line] = std::max<int>(tops[line], element.exponent);
  });
  lines.for_each(x, [&](Packed& element, std::size_t line) { element.exponent -= tops[line]; });
  return tops;
}

}  // namespace

BalancedFactors::BalancedFactors(const Factor& left, const Factor& right, Transposes transposes)
    : a(left.elements.begin(), left.elements.end()),
      b(right.elements.begin(), right.elements.end()) {
  // In a sum over features, each feature's scale moves to its weights.
  if (!transposes.a) {
    const std::vector<int> tops = normalize(a, {left.shape, true});
    Lines{right.shape, transposes.b}.for_each(b, [&](Packed& element, std::size_t term) {
      if (tops[term] == no_exponent) {
        element = {};
      } else {
        element.exponent += tops[term];
      }
    });
  }
  row_exponents_ = normalize(a, {left.shape, transposes.a});
  column_exponents_ = normalize(b, {right.shape, !transposes.b});
}

void BalancedFactors::restore(std::span<Packed> out) const {
  const std::size_t width = column_exponents_.size();
  for (std::size_t e = 0; e < out.size(); ++e) {
    if (out[e].kind != Packed::Kind::normal) continue;
    out[e].exponent += row_exponents_[e / width] + column_exponents_[e % width];
  }
}

// A slice must be a value of fp32, and a sum of products of two must stay below 2^53.
Slicing::Slicing(std::size_t terms)
    : width(std::min(24, (53 - static_cast<int>(std::bit_width(terms))) / 2)),
      depth((bits_kept + width - 1) / width) {}

std::size_t terms_of(const ConvolutionCall& call) {
  const Convolution& convolution = call.convolution;
  const std::size_t window = convolution.kernel * convolution.kernel;
  if (call.product == ConvolutionProduct::output) return window * convolution.images[3];
  if (call.product == ConvolutionProduct::input_gradient) return window * convolution.outputs;
  return convolution.result().size() / convolution.outputs;
}

void multiply(Engine& cpu, const Product& product, std::size_t terms, const Factor& a,
              const Factor& b, std::span<Packed> out) {
  const std::optional<Extent> in_a = extent_of(a.elements);
  const std::optional<Extent> in_b = extent_of(b.elements);
  if (!in_a || !in_b) {
    std::ranges::fill(out, Packed{.kind = Packed::Kind::nan});
    return;
  }
  const Slicing slicing(terms);
  const std::vector<Tensor> left = cut(cpu, a, *in_a, slicing);
  const std::vector<Tensor> right = cut(cpu, b, *in_b, slicing);

  // By Horner's rule, over the diagonals i + j.
  std::vector<Long> sums(out.size());
  std::vector<std::int64_t> diagonal(out.size());
  std::vector<double> part(out.size());
  int exponent = in_a->top + in_b->top - slicing.width;
  for (std::size_t d = 0; std::cmp_less(d, slicing.depth) && d + 1 < left.size() + right.size();
       ++d) {
    for (std::size_t i = 0; i <= d && i < left.size(); ++i) {
      if (d - i >= right.size()) continue;
      cpu.backend().download(product(left[i], right[d - i]), part);
      for (std::size_t e = 0; e < out.size(); ++e)
        diagonal[e] += static_cast<std::int64_t>(part[e]);
    }
    for (std::size_t e = 0; e < out.size(); ++e) {
      shift_and_add(sums[e], slicing.width, std::exchange(diagonal[e], 0));
    }
    exponent -= slicing.width;
  }
  for (std::size_t e = 0; e < out.size(); ++e) out[e] = pack(sums[e], exponent);
}

}  // namespace halp::exact
