// halp's model of the GPU's tensor cores, against their own instructions.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "halp/numerics/gpu.hpp"
#include "halp/numerics/normal.hpp"
#include "mirror.hpp"

namespace halp {
namespace {

constexpr std::size_t sums = 20000;

/// Rows of normal numbers. In row i their exponents are spread over i mod 12 binades, so that terms
/// lose more or fewer bits when they are aligned, and some are subnormal.
std::vector<double> rows_of(const Format& type, std::size_t length, RandomStream random) {
  std::vector<double> values = random_normal(sums * length, random);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t drop = random.fork(0).bits(i) % (i / length % 12 + 1);
    values[i] = round(std::ldexp(values[i], -static_cast<int>(drop)), type);
  }
  return values;
}

std::optional<Agreement> compare(const Accumulation& model, const Format& type) {
  const std::size_t terms = core_terms(type);
  const std::vector<double> a = rows_of(type, terms, RandomStream(1));
  const std::vector<double> b = rows_of(type, terms, RandomStream(2));
  const std::vector<double> drawn = rows_of(formats::fp32, 1, RandomStream(3));
  std::vector<float> c(drawn.begin(), drawn.end());
  std::fill_n(c.begin(), sums / 2, 0.0F);  // Apart, so that a failure tells whether c is its cause.
  const std::vector<float> found = sum_on_tensor_cores(type, a, b, c);
  if (std::ranges::all_of(found, [](float x) { return std::isnan(x); })) return std::nullopt;

  const AccumulationPlan plan = plan_accumulation(model, type, type);
  std::array<std::size_t, 2> wrong{};
  std::string first;
  for (std::size_t i = 0; i < sums; ++i) {
    const std::span left(&a[i * terms], terms);
    const std::span right(&b[i * terms], terms);
    const double expected = dot_product(
        plan, terms, [&](std::size_t p) { return left[p]; },
        [&](std::size_t p) { return right[p]; }, c[i]);
    if (found[i] == expected) continue;
    ++wrong.at(i < sums / 2 ? 0 : 1);
    if (!first.empty()) continue;
    first = fmt::format(
        "With a = [{:a}], b = [{:a}] and c = {:a}, the GPU gives {:a} and the model {:a}",
        fmt::join(left, ", "), fmt::join(right, ", "), c[i], found[i], expected);
  }
  if (first.empty()) return Agreement{.exact = sums};
  return Agreement{.failure = fmt::format(
                       "of {} sums each, {} differ that start from zero, and {} that do not. {}",
                       sums / 2, wrong[0], wrong[1], first)};
}

}  // namespace

std::vector<CoreAgreement> check_tensor_cores() {
  const Accumulation model{.cores = gpu_tensor_cores()};
  if (!model.cores) return {};
  std::vector types{formats::fp16, formats::bf16, formats::tf32};
  if (model.cores != TensorCores::a100) types.insert(types.end(), {formats::e4m3fn, formats::e5m2});
  std::vector<CoreAgreement> results;
  results.reserve(types.size());
  for (const Format& type : types) {
    results.push_back({type, accumulation_name(model), compare(model, type)});
  }
  return results;
}

}  // namespace halp
