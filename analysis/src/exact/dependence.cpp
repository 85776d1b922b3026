#include "exact/dependence.hpp"

#include <algorithm>
#include <bit>

namespace halp::exact {
namespace {

/// Far from any power of two, since data are full of those.
constexpr std::uint64_t prime = 5700357409661599291;

/// a·b + c, modulo the prime.
std::uint64_t multiply_add(std::uint64_t a, std::uint64_t b, std::uint64_t c = 0) {
  return static_cast<std::uint64_t>((static_cast<__uint128_t>(a) * b + c) % prime);
}

/// The residue of x·2^1074, which is an integer.
std::uint64_t residue(double x) {
  static const std::vector<std::uint64_t> powers = [] {
    std::vector<std::uint64_t> all{1, 1};  // Subnormal numbers have the least normal exponent.
    while (all.size() < 2048) all.push_back(multiply_add(all.back(), 2));
    return all;
  }();
  const auto code = std::bit_cast<std::uint64_t>(x);
  const std::uint64_t exponent = code >> 52 & 0x7FF;
  const std::uint64_t hidden = std::uint64_t{1} << 52;
  const std::uint64_t mantissa = (code & (hidden - 1)) | (exponent > 0 ? hidden : 0);
  return multiply_add(x < 0 ? prime - mantissa : mantissa, powers[exponent]);
}

std::uint64_t dot(std::span<const std::uint64_t> a, std::span<const std::uint64_t> b) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (b[i] != 0) sum = multiply_add(a[i], b[i], sum);
  }
  return sum;
}

}  // namespace

NullSpace::NullSpace(std::size_t columns) : basis_(columns, Residues(columns)), probe_(columns) {
  for (std::size_t i = 0; i < columns; ++i) basis_[i][i] = 1;
  draw_probe();
}

void NullSpace::draw_probe() {
  std::ranges::fill(probe_, 0);
  for (const Residues& v : basis_) {
    const std::uint64_t factor = random_() % prime;
    for (std::size_t i = 0; i < v.size(); ++i) {
      if (v[i] != 0) probe_[i] = multiply_add(factor, v[i], probe_[i]);
    }
  }
}

void NullSpace::add_row(std::span<const double> row) {
  Residues x(row.size());
  std::ranges::transform(row, x.begin(), residue);
  if (dot(x, probe_) == 0) return;
  // One vector p with x·p ≠ 0 leaves the basis, and each other v becomes (x·p)·v - (x·v)·p.
  const auto leaving = std::ranges::find_if(basis_, [&](const auto& v) { return dot(x, v) != 0; });
  const Residues pivot = std::move(*leaving);
  basis_.erase(leaving);
  const std::uint64_t along_pivot = dot(x, pivot);
  for (Residues& v : basis_) {
    const std::uint64_t along = dot(x, v);
    for (std::size_t i = 0; along != 0 && i < v.size(); ++i) {
      v[i] = multiply_add(prime - along, pivot[i], multiply_add(along_pivot, v[i]));
    }
  }
  draw_probe();
}

}  // namespace halp::exact
