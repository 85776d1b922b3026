#include "run/feature_sizes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "support/text.hpp"

namespace halp {
namespace {

struct Feature {
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  double norm = 0;
};

bool could_standardize(const RunSpec& run, const Dataset& data) {
  const DataOptions& options = run.data;
  return (options.arrays || is_data_file(options.name)) && !options.file.standardize &&
         options.scales.empty() && !options.ids && data.vocabulary == 0 && !data.train.at(0).sparse;
}

/// A trace is made to be shared, so it tells no more of the data than it must.
double to_one_digit(double x) { return parse_number(fmt::format("{:.0e}", std::min(x, 1e308))); }

}  // namespace

std::vector<double> unusual_feature_sizes(Engine& engine, const RunSpec& run, const Dataset& data) {
  if (!could_standardize(run, data)) return {};
  std::vector<Feature> features(data.example.size());
  const std::size_t enough = std::clamp<std::size_t>((1U << 20) / features.size(), 32, 1024);
  std::size_t examples = 0;
  for (auto batch = data.train.begin(); batch != data.train.end() && examples < enough; ++batch) {
    const std::size_t count = std::min(batch->inputs.shape()[0], enough - examples);
    const std::vector<double> values = engine.values(batch->inputs.slice(0, count));
    for (std::size_t i = 0; i < values.size(); ++i) {
      Feature& f = features[i % features.size()];
      f = {std::min(f.least, values[i]), std::max(f.most, values[i]),
           std::hypot(f.norm, values[i])};
    }
    examples += count;
  }
  std::erase_if(features, [](const Feature& f) { return f.least == f.most; });
  if (features.empty()) return {};
  const auto [least, greatest] = std::ranges::minmax(features, {}, &Feature::norm);
  const double root = std::sqrt(static_cast<double>(examples));
  const auto narrow = [](const Feature& f) { return f.most - f.least < 0.25; };
  if (greatest.norm <= 8 * root &&
      4 * std::ranges::count_if(features, narrow) < std::ssize(features))
    return {};
  return {to_one_digit(least.norm / root), to_one_digit(greatest.norm / root)};
}

}  // namespace halp
