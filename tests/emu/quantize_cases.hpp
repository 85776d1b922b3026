// Seeded calls of the quantiser, and what quantize.hpp says that they give. The CPU's kernels and
// the GPU's are both held to these.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "halp/emu/names.hpp"
#include "halp/emu/quantize_array.hpp"

namespace halp::test {

template <class T>
struct QuantizeResults {
  std::vector<T> out;
  std::vector<double> scales;
  QuantizeTally tally;
};

template <class T>
class QuantizeCase {
 public:
  explicit QuantizeCase(std::uint64_t seed) : bits_(seed) {
    choose_quantizer();
    choose_layout();
    choose_values();
    call.wide = sizeof(T) == 8;
    call.random = RandomStream(bits_());
    call.first = pick<std::uint64_t>({0, 0, (1ULL << 32) - 100});
    call.side = pick({-1, 0, 1});
    apart = call.quantizer.scaled() && bits_() % 3 == 0;
    if (call.quantizer.rule == ScaleRule::given || bits_() % 8 == 0) {
      for (std::size_t t = 0; t < call.layout.tiles(); ++t) {
        given.push_back(std::ldexp(pick({1.0, 0.02, 3.0, 1.0 / 3}), centre_ - pick({0, 3})));
      }
    }
  }

  /// The definition, tile by tile.
  QuantizeResults<T> expected() const {
    const auto& [format, mode, rule] = call.quantizer;
    const TileLayout& layout = call.layout;
    std::vector<double> largest(layout.tiles());
    std::vector<double> finite(layout.arrays);
    for (std::size_t e = 0; e < in.size(); ++e) {
      double& own = largest[layout.tile_of(e)];
      own = greater_magnitude(own, in[e]);
      double& top = finite[e / layout.array_size()];
      top = std::isfinite(in[e]) ? greater_magnitude(top, in[e]) : top;
    }
    QuantizeResults<T> results{in, largest, {}};
    for (std::size_t e = 0; e < in.size(); ++e) {
      const std::size_t tile = layout.tile_of(e);
      const std::size_t array = e / layout.array_size();
      const SharedScale scale = tile_scale(call.quantizer, (given.empty() ? largest : given)[tile],
                                           tensor_factor(finite[array], format));
      const double element =
          element_in_block(in[e], scale, format, mode,
                           call.stream(array).bits(call.first + e % layout.array_size()));
      results.out[e] = static_cast<T>(apart ? element : scale.times(element));
      results.scales[tile] = scale.value;
      results.tally.add(in[e], in[e] / scale.value, scale.times(element), format);
    }
    if (!apart) results.scales.clear();
    return results;
  }

  testing::AssertionResult matches(const QuantizeResults<T>& wanted,
                                   const QuantizeResults<T>& found) const {
    const auto same = [](double a, double b) {
      return (a == b && std::signbit(a) == std::signbit(b)) || (std::isnan(a) && std::isnan(b));
    };
    for (std::size_t e = 0; e < in.size(); ++e) {
      if (same(wanted.out[e], found.out[e])) continue;
      return failure() << fmt::format("{:a} at {} gives {:a}, not {:a}", in[e], e, found.out[e],
                                      wanted.out[e]);
    }
    if (!std::ranges::equal(wanted.scales, found.scales, same)) return failure() << "the scales";
    // At the ends of a float's range, a kernel may count a value as it is stored.
    if (wild_) return testing::AssertionSuccess();
    const QuantizeTally &a = wanted.tally, &b = found.tally;
    // A strip's 1024 squares may be summed in floats, in any order. The root halves that error.
    const double slack = 0x1p-15 * std::sqrt(a.signal + a.error);
    if (a.elements != b.elements || a.nonfinite != b.nonfinite || a.underflow != b.underflow ||
        std::abs(std::sqrt(a.signal) - std::sqrt(b.signal)) > slack ||
        std::abs(std::sqrt(a.error) - std::sqrt(b.error)) > slack || a.clipped != b.clipped) {
      return failure() << fmt::format("error {} and {}, underflow {} and {}, clipped {} and {}",
                                      a.error, b.error, a.underflow, b.underflow, a.clipped,
                                      b.clipped);
    }
    return testing::AssertionSuccess();
  }

  QuantizeCall call;  // Without its pointers.
  std::vector<T> in;
  std::vector<double> given;
  bool apart = false;

 private:
  template <class U>
  U pick(std::initializer_list<U> choices) {
    return choices.begin()[bits_() % choices.size()];
  }

  testing::AssertionResult failure() const {
    const TileLayout& x = call.layout;
    return testing::AssertionFailure() << fmt::format(
               "{} {} {}, {}x{} of [{}, {}, {}, {}]: ", format_spec(call.quantizer.format),
               rounding_name(call.quantizer.rounding), scale_rule_names.name(call.quantizer.rule),
               x.tile_rows, x.tile_columns, x.arrays, x.matrices, x.rows, x.columns);
  }

  void choose_quantizer() {
    const Rounding mode =
        pick({Rounding::near, Rounding::near, Rounding::stoc, Rounding::zero, Rounding::up,
              Rounding::odd, Rounding::away, few_bit(StochasticVariant::a, 8)});
    const auto rule = static_cast<ScaleRule>(bits_() % 2 == 0 ? bits_() % 3 : bits_() % 13);
    const char* name =
        bits_() % 3 != 0
            ? pick({"e4m3fn", "e5m2", "e2m1fn", "int8", "int4", "bf16", "fp16:ftz", "fp32",
                    "e4m3fnuz"})
            : pick({"mxfp4", "mxint8:scale=even", "mxfp8_e5m2:scale=ceil", "bf16:block=8", "nvfp4",
                    "nvfp4:dialect=te", "nvfp4:dialect=torchao", "mxfp8_e4m3:dialect=torchao",
                    "mxfp8_e4m3:scale=up:dialect=torchao", "mxfp6_e3m2:scale=up:dialect=te"});
    const Format format = parse_format(name);
    const ScaleRule fitting = format.max() > 0x1p32 ? std::min(rule, ScaleRule::amax) : rule;
    call.quantizer = make_quantizer(format, mode, format.blocks ? ScaleRule::none : fitting);
  }

  void choose_layout() {
    TileLayout& x = call.layout;
    x = pick<TileLayout>(
        {{2, 2, 5, 40}, {1, 1, 3, 1100}, {1, 2, 140, 7}, {3, 1, 1, 64}, {1, 1, 17, 300}});
    x.tile_rows = std::min(x.rows, pick<std::size_t>({1, 1, 2, 16, 1000}));
    x.tile_columns = std::min(x.columns, pick<std::size_t>({1, 3, 16, 32, 1050, 2000}));
  }

  /// Short numbers, which make ties, and their neighbours. Wild ones reach the ends of the range.
  void choose_values() {
    wild_ = bits_() % 3 == 0;
    const int reach = std::numeric_limits<T>::max_exponent;
    centre_ = wild_ ? pick({0, -125, -140, 126, reach - 2, -reach}) : pick({0, 0, -20, 9});
    const std::uint64_t spread = pick({1, 8, 30});
    in.resize(call.layout.size());
    for (T& x : in) {
      x = std::ldexp(static_cast<T>(bits_() % 129) / 64 - 1,
                     centre_ - static_cast<int>(bits_() % spread));
      if (bits_() % 2 == 0 && x != 0) x = std::nextafter(x, bits_() % 2 == 0 ? T{0} : 2 * x);
      if (bits_() % 4 == 0) x *= static_cast<T>(static_cast<double>(bits_()) * 0x1p-64);
    }
    std::fill_n(in.begin(), pick<std::size_t>({0, 70}), T{-0.0});
    if (bits_() % 4 == 0) in[bits_() % in.size()] = static_cast<T>(pick({-HUGE_VAL, std::nan("")}));
  }

  std::mt19937_64 bits_;
  bool wild_ = false;
  int centre_ = 0;
};

}  // namespace halp::test
