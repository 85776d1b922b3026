// Sums that count their flags. Each sum is a chain, so the kernels run across a group of sums.
#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "arithmetic_kernels.hpp"
#include "halp/emu/array_arithmetic.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"

namespace halp {
namespace {

/// Sums that advance together: few enough for a cache line of each one's terms to stay cached.
constexpr std::size_t group_size = 256;

/// Some consecutive sums, which take their terms one at a time.
class SumGroup {
 public:
  SumGroup(const AccumulationPlan& plan, const SumTerms& terms, const RandomStream& stream,
           std::size_t first, std::size_t size, double zero)
      : plan_(plan),
        stream_(stream),
        first_(first),
        x_(size),
        y_(size),
        partial_(size, zero),
        total_(size, zero),
        sums_(size) {
    for (std::size_t e = first; e < first + size; ++e) {
      a_.push_back(&terms.a[e / terms.n * terms.k]);
      if (terms.b.empty()) continue;
      b_.push_back(&terms.b[(e / terms.n / terms.m * terms.n + e % terms.n) * terms.k]);
    }
  }

  /// Adds term p to the chunk's sums. Tensor cores take their terms a block at a time instead.
  void add_term(std::size_t p) {
    if (plan_.core.block != 0) return;
    for (std::size_t i = 0; i < a_.size(); ++i) x_[i] = a_[i][p];
    for (std::size_t i = 0; i < b_.size(); ++i) y_[i] = b_[i][p];
    if (!b_.empty() && plan_.fused) {
      return step(ArrayOperation::fma, {x_, y_, partial_}, partial_, plan_.format, 3 * p);
    }
    if (!b_.empty()) step(ArrayOperation::multiply, {x_, y_}, x_, plan_.format, 3 * p + 1);
    step(ArrayOperation::add, {partial_, x_}, partial_, plan_.format, 3 * p);
  }

  /// The sums of the terms before `end`, which have all been added.
  const std::vector<double>& sums(std::size_t end) {
    if (plan_.core.block != 0) {
      for (std::size_t i = 0; i < a_.size(); ++i) {
        const auto a = [&](std::size_t p) { return a_[i][begin_ + p]; };
        const auto b = [&](std::size_t p) { return b_.empty() ? 1.0 : b_[i][begin_ + p]; };
        sums_[i] = dot_product(plan_, end - begin_, a, b, total_[i]);
      }
    } else if (plan_.chunk != 0) {
      step(ArrayOperation::add, {total_, partial_}, sums_, plan_.result, 3 * end - 1);
    } else {
      return partial_;
    }
    return sums_;
  }

  /// Starts a chunk or a block at term `begin`, after a call of sums(begin).
  void start_run(std::size_t begin) {
    total_ = sums_;
    std::ranges::fill(partial_, 0.0);
    begin_ = begin;
  }

  const FlagCounts& flags() const { return flags_; }

 private:
  /// `rounding` numbers the roundings of a sum, so that each has random bits of its own.
  void step(ArrayOperation operation, const Operands<double>& operands, std::span<double> out,
            const Format& format, std::size_t rounding) {
    const RandomStream bits = is_stochastic(plan_.rounding) ? stream_.fork(rounding) : stream_;
    flags_ +=
        detail::compute_unchecked(operation, operands, out, format, plan_.rounding, {bits, first_});
  }

  AccumulationPlan plan_;
  RandomStream stream_;
  std::size_t first_;
  std::size_t begin_ = 0;
  std::vector<const double*> a_, b_;  // Each sum's first factors.
  std::vector<double> x_, y_, partial_, total_, sums_;
  FlagCounts flags_;
};

void require_length(const char* name, std::size_t length, std::size_t expected) {
  if (length == expected) return;
  throw InputError(
      fmt::format("{} has {} elements, but the sums' shape needs {}", name, length, expected));
}

}  // namespace

FlagCounts sum_terms(const AccumulationPlan& plan, const SumTerms& terms, SumKind sums,
                     std::span<double> out, const std::optional<RandomStream>& random) {
  const DefaultFloatEnvironment environment;
  const auto& [a, b, count, m, n, k] = terms;
  const bool running = sums == SumKind::running;
  const std::size_t size = count * m * n;
  require_length("a", a.size(), count * m * k);
  if (!b.empty()) require_length("b", b.size(), count * n * k);
  require_length("the output", out.size(), running ? size * k : size);
  if (k == 0) {
    std::ranges::fill(out, 0.0);
    return {};
  }

  const RandomStream stream = given_or_fresh(random, is_stochastic(plan.rounding));
  const std::size_t run = plan.chunk != 0 ? plan.chunk : plan.core.block;
  // The first running sum is the first term, even if that is -0.
  const double zero = running && plan.rounding != Rounding::down ? -0.0 : 0.0;
  FlagCounts flags;
  for (std::size_t first = 0; first < size; first += group_size) {
    SumGroup group(plan, terms, stream, first, std::min(group_size, size - first), zero);
    for (std::size_t p = 0; p < k; ++p) {
      group.add_term(p);
      const bool ends_run = run != 0 && (p + 1) % run == 0;
      if (!running && !ends_run && p + 1 < k) continue;
      const std::vector<double>& values = group.sums(p + 1);
      for (std::size_t i = 0; i < values.size(); ++i) {
        out[running ? (first + i) * k + p : first + i] = values[i];
      }
      if (ends_run) group.start_run(p + 1);
    }
    flags += group.flags();
  }
  return flags;
}

}  // namespace halp
