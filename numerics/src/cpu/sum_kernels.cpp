// SIMD twins of detail::sum_in_steps, for the terms that grid_for accepts.
#include "cpu/sum_kernels.hpp"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>

// The compiler must assume the worst of a kernel, so that nothing in it moves past a change of
// rounding mode. That also keeps GCC 12.2 from taking a loop's zero-based addresses for null
// pointers, after which it finds the function to have no effect and drops the call.
#undef HALP_OPAQUE
#if __has_attribute(noipa)
#define HALP_OPAQUE __attribute__((noipa))
#else
#define HALP_OPAQUE __attribute__((noinline))
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/sum_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "cpu/sum_rounder-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

/// The portable fallback's Round is wrong just below a half, and it would gain little.
constexpr bool vectorised = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

template <class T, Rounding Mode, bool Fused>
HALP_OPAQUE void add_terms_in(SumTile<T>& tile, const Steps& steps) {
  constexpr std::size_t stride = SumTile<T>::max_columns;
  constexpr std::size_t a_stride = SumTile<T>::a_stride;
  const Tag<T> d;
  const Rounder<T, Mode> rounder(steps.grid);
  const std::size_t rows = tile.rows;
  const std::size_t columns = tile.columns;
  for (std::size_t p = steps.terms.begin; p < steps.terms.end; ++p) {
    const auto product_bits = TermBits::of(steps.random, steps.offset + p, TermBits::Use::product);
    const auto sum_bits = TermBits::of(steps.random, steps.offset + p, TermBits::Use::sum);
    for (std::size_t i = 0; i < rows; i += together) {
      Group<T> a;
      HALP_EACH(a[r] = hn::Set(d, tile.a[(i + r) * a_stride + p]));
      for (std::size_t j = 0; j < columns; j += lanes<T>) {
        const std::size_t first = i * stride + j;
        const auto b = hn::Load(d, &tile.b[p * stride + j]);
        Group<T> sums, products;
        HALP_EACH(sums[r] = hn::Load(d, &tile.sums[first + r * stride]));
        if constexpr (Fused) {
          rounder.add_products(sums, a, b, {sum_bits, &tile.keys[first], stride});
        } else {
          HALP_EACH(products[r] = hn::Mul(a[r], b));
          rounder.round(products, {product_bits, &tile.keys[first], stride});
          rounder.add(sums, products, true, {sum_bits, &tile.keys[first], stride});
        }
        HALP_EACH(hn::Store(sums[r], d, &tile.sums[first + r * stride]));
      }
    }
  }
}

template <class T, Rounding Mode>
HALP_OPAQUE void add_chunk_in(SumTile<T>& tile, const Grid& inner, const Grid& outer,
                              TermBits bits) {
  constexpr std::size_t stride = SumTile<T>::max_columns;
  const Tag<double> d;
  const Rounder<double, Mode> rounder(outer);
  const auto unsigned_zero = hn::Set(d, inner.negative_zero ? std::nan("") : 0);
  for (std::size_t i = 0; i < tile.rows; i += together) {
    for (std::size_t first = i * stride; first < i * stride + tile.columns;
         first += lanes<double>) {
      Group<double> terms, totals;
      HALP_EACH(terms[r] = load_widened(&tile.sums[first + r * stride]));
      HALP_EACH(terms[r] = hn::IfThenZeroElse(hn::Eq(terms[r], unsigned_zero), terms[r]));
      HALP_EACH(totals[r] = hn::Load(d, &tile.totals[first + r * stride]));
      rounder.add(totals, terms, false, {bits, &tile.keys[first], stride});
      HALP_EACH(hn::Store(totals[r], d, &tile.totals[first + r * stride]));
    }
  }
}

#undef HALP_EACH
#undef HALP_LAMBDA

template <Rounding Mode, class Run>
HWY_INLINE void run_in(const Run& run, int direction) {
  const int before = std::fegetround();
  std::fesetround(direction);
  if constexpr (vectorised) run(std::integral_constant<Rounding, Mode>());
  std::fesetround(before);
}

/// Calls `run` with a grid's mode as a constant, and the processor rounding as that mode needs.
template <class Run>
HWY_INLINE void with_mode(const Grid& grid, const Run& run) {
  switch (grid.mode) {
    case Rounding::near: return run_in<Rounding::near>(run, FE_UPWARD);
    case Rounding::away: return run_in<Rounding::away>(run, FE_UPWARD);
    case Rounding::odd: return run_in<Rounding::odd>(run, FE_UPWARD);
    case Rounding::up: return run_in<Rounding::up>(run, FE_UPWARD);
    case Rounding::down: return run_in<Rounding::down>(run, FE_DOWNWARD);
    case Rounding::zero: return run_in<Rounding::zero>(run, FE_TOWARDZERO);
    case Rounding::stoc: return run_in<Rounding::stoc>(run, FE_TOWARDZERO);
  }
  run_in<Grid::variant_c>(run, FE_TOWARDZERO);
}

template <class T>
void add_any_terms(SumTile<T>& tile, const Steps& steps) {
  with_mode(steps.grid, [&](auto mode) {
    (steps.fused ? add_terms_in<T, mode, true> : add_terms_in<T, mode, false>)(tile, steps);
  });
}

/// A plain loop, which the compiler vectorises.
template <class T>
Extent measure_array(const T* elements, std::size_t size) {
  constexpr int point = fraction_bits<T>;
  constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  constexpr auto infinity = std::bit_cast<Bits<T>>(std::numeric_limits<T>::infinity());
  Bits<T> before_least = infinity;
  Bits<T> greatest = 0;
  Bits<T> any = Bits<T>{1} << point;
  for (std::size_t i = 0; i < size; ++i) {
    const auto all = std::bit_cast<Bits<T>>(std::abs(elements[i]));
    const Bits<T> bits = all < infinity ? all : 0;
    before_least = std::min<Bits<T>>(before_least, bits - 1);  // Zero wraps round.
    greatest = std::max(greatest, bits);
    any |= bits;
  }
  if (greatest == 0) return {};
  const int digits = point + 1 - std::countr_zero(any);
  return {digits, static_cast<int>((before_least + 1) >> point) - bias - digits + 1,
          static_cast<int>(greatest >> point) - bias + 1};
}

}  // namespace

bool is_vectorised() { return vectorised; }
bool is_fused() { return HWY_NATIVE_FMA != 0; }

Extent measure_elements(Elements elements, std::size_t size) {
  return elements.wide ? measure_array(static_cast<const double*>(elements.first), size)
                       : measure_array(static_cast<const float*>(elements.first), size);
}

void add_float_terms(SumTile<float>& tile, const Steps& steps) { add_any_terms(tile, steps); }
void add_double_terms(SumTile<double>& tile, const Steps& steps) { add_any_terms(tile, steps); }
void add_float_chunk(SumTile<float>& tile, const Grid& inner, const Grid& outer, TermBits bits) {
  with_mode(outer, [&](auto mode) { add_chunk_in<float, mode>(tile, inner, outer, bits); });
}
void add_double_chunk(SumTile<double>& tile, const Grid& inner, const Grid& outer, TermBits bits) {
  with_mode(outer, [&](auto mode) { add_chunk_in<double, mode>(tile, inner, outer, bits); });
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(is_vectorised);
HWY_EXPORT(is_fused);
HWY_EXPORT(measure_elements);
HWY_EXPORT(add_float_terms);
HWY_EXPORT(add_double_terms);
HWY_EXPORT(add_float_chunk);
HWY_EXPORT(add_double_chunk);

bool has_sum_kernels() { return HWY_DYNAMIC_DISPATCH(is_vectorised)(); }
bool sum_kernels_fuse() { return HWY_DYNAMIC_DISPATCH(is_fused)(); }

Extent measure(Elements elements, std::size_t size) {
  return HWY_DYNAMIC_DISPATCH(measure_elements)(elements, size);
}
void add_terms(SumTile<float>& tile, const Steps& steps) {
  HWY_DYNAMIC_DISPATCH(add_float_terms)(tile, steps);
}
void add_terms(SumTile<double>& tile, const Steps& steps) {
  HWY_DYNAMIC_DISPATCH(add_double_terms)(tile, steps);
}
void add_chunk(SumTile<float>& tile, const Grid& inner, const Grid& outer, TermBits bits) {
  HWY_DYNAMIC_DISPATCH(add_float_chunk)(tile, inner, outer, bits);
}
void add_chunk(SumTile<double>& tile, const Grid& inner, const Grid& outer, TermBits bits) {
  HWY_DYNAMIC_DISPATCH(add_double_chunk)(tile, inner, outer, bits);
}

}  // namespace halp::cpu
#endif
