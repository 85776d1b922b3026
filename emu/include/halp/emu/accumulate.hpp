/// \file
/// How the terms of a dot product are summed, and the one scalar function that defines every bit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "halp/emu/arithmetic.hpp"
#include "halp/emu/random.hpp"
#include "halp/emu/tensor_core.hpp"

namespace halp {

/// The GPUs whose tensor cores are modelled.
enum class TensorCores : std::uint8_t { v100, a100, h100, b200, ada, l40s, a2, h200 };

/// An accumulator, as a user asks for it: a format that is rounded to at every step, or a GPU.
struct Accumulation {
  Format format = formats::fp32;       ///< What each partial sum is rounded to.
  Rounding rounding = Rounding::near;  ///< The mode of every rounding.
  bool fused = true;                   ///< If not, each product is first rounded to `format`.
  std::uint32_t chunk = 0;  ///< If not 0, each run of this many terms is summed apart, from zero.
  std::optional<Format> outer{};  ///< In which the chunks' sums are added, if not in `format`.
  /// Tensor cores that do the summing instead. The first three fields then keep their defaults.
  std::optional<TensorCores> cores{};
  /// The type as which the tensor cores take both factors, if not the factors' own.
  std::optional<Format> inputs{};
  /// The type in which the tensor cores give their sums, if not fp32. It can only be fp16.
  std::optional<Format> output{};

  /// Accumulations are equal when all their fields are.
  constexpr bool operator==(const Accumulation&) const = default;
};

/// Reads `FORMAT[,ROUNDING][,unfused][,chunk=N][,outer=FORMAT]` or
/// `GPU[,chunk=N][,outer=FORMAT][,inputs=FORMAT][,output=fp16]`, in any letter case.
/// \throws InputError, saying what would work.
Accumulation parse_accumulation(std::string_view text);

/// Whether a text, which need not be valid, starts with the name of a GPU as accumulation_name
/// does.
bool names_tensor_cores(std::string_view text);

/// The shortest text that parse_accumulation reads as this.
std::string accumulation_name(const Accumulation& accumulation);

/// \throws InputError unless there are factors that could be summed in this way.
void require_valid(const Accumulation& accumulation);

/// An Accumulation that has been checked against its factors: plain data, for host and device.
struct AccumulationPlan {
  Format format = formats::fp32;       ///< Of the partial sums.
  Rounding rounding = Rounding::near;  ///< The mode of every rounding but a tensor core's.
  bool fused = true;                   ///< Whether products are added without being rounded.
  std::uint32_t chunk = 0;             ///< The terms of a chunk, or 0.
  Format result = formats::fp32;       ///< Of the chunks' total. Without chunks it is `format`.
  TensorCore core{};                   ///< If it has a block, it does the summing.
};

/// The plan for summing products of values of `a` and `b`.
/// \throws InputError, saying why and what would work, if tensor cores cannot take those formats.
/// What it proposes also takes `others`, the factors of the caller's other products.
AccumulationPlan plan_accumulation(const Accumulation& accumulation, const Format& a,
                                   const Format& b, std::span<const Format> others = {});

/// The random bits of one kind of rounding at one term, for all the elements of a product.
///
/// Each term has a random multiplier and addend, and each element a key. So the words of one sum
/// are independent, and those of different sums are independent in pairs, which is all that the
/// mean and variance of any combination of errors depend on.
struct TermBits {
  /// What is being rounded.
  enum class Use : std::uint8_t { sum, product, total };
  /// The leading bits of a word that are random: as many as a `float` has in its fraction.
  static constexpr int width = 23;

  std::uint32_t multiplier;  ///< Odd.
  std::uint32_t addend;      ///< Any word.

  /// The bits of a term, counted from 0. A chunk's sum is added with those of its last term.
  HALP_HOST_DEVICE static constexpr TermBits of(const RandomStream& stream, std::uint64_t term,
                                                Use use) {
    const auto segment = stream.segment((3 * term + static_cast<std::uint64_t>(use) + 1) << 32);
    return {segment.offset | 1U, segment.twist};
  }
  /// The key of an element, by its place in the product.
  HALP_HOST_DEVICE static constexpr std::uint32_t key(const RandomStream& stream,
                                                      std::uint64_t element) {
    return stream.segment(0).bits(static_cast<std::uint32_t>(element));
  }
  /// The word for the element that has this key. SIMD kernels repeat these steps lane by lane.
  HALP_HOST_DEVICE constexpr std::uint32_t word(std::uint32_t element_key) const {
    return (element_key * multiplier + addend) >> (32 - width) << (32 - width);
  }
};

namespace detail {

/// c plus the terms from `begin` to `end`, rounded after each. `draw(term, use)` gives random bits.
template <class A, class B, class Draw>
HALP_HOST_DEVICE double sum_in_steps(const AccumulationPlan& plan, const A& a, const B& b,
                                     std::size_t begin, std::size_t end, double c,
                                     const Draw& draw) {
  for (std::size_t p = begin; p < end; ++p) {
    auto x = widen(a(p));
    auto y = widen(b(p));
    if (!plan.fused) {
      x = multiply(x, y, plan.format, plan.rounding, draw(p, TermBits::Use::product));
      y = 1;
    }
    c = fma(x, y, c, plan.format, plan.rounding, draw(p, TermBits::Use::sum));
  }
  return c;
}

/// c plus the terms from `begin` to `end`, by the plan's tensor core or else in steps.
template <class A, class B, class Draw>
HALP_HOST_DEVICE double sum_chunk(const AccumulationPlan& plan, const A& a, const B& b,
                                  std::size_t begin, std::size_t end, double c, const Draw& draw) {
  const std::size_t block = plan.core.block;
  if (block == 0) return sum_in_steps(plan, a, b, begin, end, c, draw);
  for (std::size_t p = begin; p < end; p += block) {
    c = add_block(plan.core, plan.format, a, b, p, end - p < block ? end : p + block, c);
  }
  return c;
}

}  // namespace detail

/// c + Σ a(p)·b(p), for p from 0 to `count` - 1 in turn, as the plan says.
///
/// `a(p)` and `b(p)` give values of the formats for which the plan was made, and may be called more
/// than once. With chunks, `c` starts their total. On tensor cores it is of the output's type.
/// Stochastic modes take their bits from `random` and `element`, the sum's place in its product.
/// Without `random` they draw from this thread's stream.
///
/// Infinities and zeros behave as in IEEE 754, and overflow as in halp::round. A NaN stays NaN
/// even in a format that has none, and its sign and payload mean nothing.
template <class A, class B>
HALP_HOST_DEVICE double dot_product(const AccumulationPlan& plan, std::size_t count, const A& a,
                                    const B& b, double c = 0,
                                    const std::optional<RandomStream>& random = {},
                                    std::uint64_t element = 0) {
  const RandomStream stream = given_or_fresh(random, is_stochastic(plan.rounding));
  const std::uint32_t key = TermBits::key(stream, element);
  const auto draw = [&](std::size_t term, TermBits::Use use) {
    return TermBits::of(stream, term, use).word(key);
  };
  if (plan.chunk == 0) return detail::sum_chunk(plan, a, b, 0, count, c, draw);
  for (std::size_t begin = 0; begin < count; begin += plan.chunk) {
    const std::size_t end = count - begin < plan.chunk ? count : begin + plan.chunk;
    c = add(c, detail::sum_chunk(plan, a, b, begin, end, 0, draw), plan.result, plan.rounding,
            draw(end - 1, TermBits::Use::total));
  }
  return c;
}

}  // namespace halp
