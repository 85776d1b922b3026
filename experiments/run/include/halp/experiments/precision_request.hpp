/// \file
/// The precision of a run, as a user asks for it.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "halp/numerics/layer_override.hpp"

namespace halp {

/// The precision settings that were asked for. The rest follow from these and the solver.
struct PrecisionRequest {
  std::optional<FormatChoice> format;                       ///< For all roles.
  std::array<std::optional<FormatChoice>, 4> role_formats;  ///< For one Role each.
  std::optional<Rounding> rounding;     ///< By default `near`, and in fixed point `stoc`.
  bool no_rounding = false;             ///< `--rounding void`: use no narrow format at all.
  std::optional<Format> center;         ///< The centre's format.
  std::optional<DeltaRule> delta_rule;  ///< For bit-centred solvers.
  std::optional<Scaling> scaling;       ///< Whether tensors have scales.
  bool saturate = false;                ///< Clamp instead of overflowing.

  std::array<std::optional<Rounding>, 4> role_roundings{};  ///< For one Role each.
  std::optional<int> random_bits{};                         ///< Makes every `stoc` a few-bit mode.
  std::optional<StochasticVariant> stoc_variant{};          ///< That mode's variant; by default C.
  std::optional<int> bias{};                                ///< The exponent bias of `format`.
  bool flush_to_zero = false;           ///< In every floating-point working format.
  std::vector<LayerOverride> layers{};  ///< A later one wins.

  std::optional<Accumulation> accumulation{};       ///< For matrix products.
  std::optional<Rounding> accumulate_rounding{};    ///< Changes its mode.
  std::optional<std::uint32_t> accumulate_chunk{};  ///< Changes its chunk.
  bool accumulate_unfused = false;                  ///< Makes it round each product first.

  bool master_weights = false;                       ///< See PrecisionPolicy::master_weights.
  std::optional<double> loss_scale{};                ///< A static loss scale.
  bool dynamic_loss_scale = false;                   ///< Or a dynamic one.
  std::optional<double> loss_scale_init{};           ///< The first value of a dynamic one.
  std::optional<std::size_t> loss_scale_interval{};  ///< The clean steps after which that grows.

  std::optional<double> mu{};          ///< Chooses the solvers of 2018: see FixedPoint.
  std::optional<double> fixed_step{};  ///< So does this.
};

}  // namespace halp
