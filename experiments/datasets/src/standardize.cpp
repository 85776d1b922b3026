// x ↦ (x − mean) / deviation for each feature. A constant feature is only centred.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "loaders.hpp"

namespace halp {
namespace {

struct Statistics {
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  bool whole = true;
  bool floats = true;
  double scale = 1;  // A power of two that keeps sums and squares within range.
  double mean = 0;   // This and the deviation are of the scaled values.
  double deviation = 0;
  bool constant = false;

  FeatureScale result() const {
    return constant ? FeatureScale{least, 1, 1, most} : FeatureScale{mean, deviation, scale, mean};
  }
};

/// The test examples have no say in the deviation, so nothing else bounds their values.
void apply(const std::vector<Statistics>& columns, double limit, Examples& examples) {
  examples.read = [columns, limit, read = std::move(examples.read)](std::size_t index,
                                                                    std::span<double> input) {
    const double target = read(index, input);
    for (std::size_t j = 0; j < input.size(); ++j) {
      const Statistics& c = columns[j];
      const double x = input[j];
      input[j] = c.result()(x);
      if (c.constant || !(std::abs(input[j]) > limit)) continue;
      throw InputError(
          fmt::format("--standardize would turn the test value {} into {:.3g}, as feature {} only "
                      "goes from {} to {} in training. See --ignore-columns",
                      x, input[j], j + 1, c.least, c.most));
    }
    return target;
  };
}

}  // namespace

void rescale(const std::vector<FeatureScale>& scales, Examples& examples) {
  examples.read = [scales, read = std::move(examples.read)](std::size_t index,
                                                            std::span<double> input) {
    const double target = read(index, input);
    for (std::size_t j = 0; j < input.size(); ++j) input[j] = scales[j](input[j]);
    return target;
  };
}

std::vector<FeatureScale> standardize(const DataOptions& options, std::size_t features,
                                      std::vector<std::size_t> used, Examples& train,
                                      Examples& test) {
  std::ranges::sort(used);  // So that the sums do not depend on the shuffle.
  std::vector<Statistics> columns(features);
  std::vector<double> row(features);
  const auto pass = [&](auto visit) {
    for (const std::size_t i : used) {
      options.poll();
      train.read(i, row);
      for (std::size_t j = 0; j < features; ++j) visit(columns[j], row[j]);
    }
  };
  pass([](Statistics& c, double x) {
    c.least = std::min(c.least, x);
    c.most = std::max(c.most, x);
    c.whole &= std::abs(x) < 0x1p53 && x == std::floor(x);
    c.floats &= static_cast<float>(x) == x;
  });
  for (Statistics& c : columns) {
    const double size = std::max(-c.least, c.most);
    // Rounding alone may spread a constant: allow 4 to 8 last places of a float, or 16 to 32 of a
    // double.
    const double noise = c.whole || options.edition == 1 ? 0 : c.floats ? 0x1p-21 : 0x1p-48;
    c.constant = c.most - c.least <= noise * size;
    c.scale = std::ldexp(1.0, -std::ilogb(std::max(size, 0x1p-1022)));
  }
  const auto n = static_cast<double>(used.size());
  pass([](Statistics& c, double x) { c.mean += x * c.scale; });
  for (Statistics& c : columns) c.mean /= n;
  pass([](Statistics& c, double x) {
    const double offset = x * c.scale - c.mean;
    c.deviation += offset * offset;
  });
  for (Statistics& c : columns) c.deviation = std::sqrt(c.deviation / n);
  apply(columns, HUGE_VAL, train);
  apply(columns, options.edition == 1 ? HUGE_VAL : 1e9, test);
  std::vector<FeatureScale> scales(features);
  std::ranges::transform(columns, scales.begin(), &Statistics::result);
  return scales;
}

}  // namespace halp
