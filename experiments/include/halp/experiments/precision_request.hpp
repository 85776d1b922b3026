/// \file
/// The precision of a run, as a user asks for it.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "halp/numerics/precision.hpp"

namespace halp {

/// One exception of `--layer`.
struct LayerRequest {
  /// Layers, or prefixes of their names. "first" is the first layer and the examples, and "last"
  /// the last layer and the loss.
  std::vector<std::string> names;
  std::optional<Role> role;          ///< By default all, but for the momentum of master weights.
  std::optional<Format> format;      ///< By default the one that they would have had.
  std::optional<Rounding> rounding;  ///< The same for the mode.
  bool scale_given = false;          ///< See PrecisionRequest::scale_given.
};

/// Whether the name of a format says how its blocks are scaled, as `mxfp4:scale=floor` does.
bool names_scale(std::string_view format);
/// format_spec, followed by `:scale=floor` if the format has that scale and it is to be named.
std::string format_spec_with_scale(const Format& format, bool named);

/// Reads exceptions of the form `NAME[,NAME...][:ROLE]=VALUE`, with commas between them. A value is
/// `FORMAT`, `ROUNDING` or `FORMAT/ROUNDING`. \throws InputError, saying what would work.
std::vector<LayerRequest> parse_layer_requests(std::string_view text);
/// The text that parse_layer_requests reads as these.
std::string layer_requests_text(std::span<const LayerRequest> requests);

/// The precision settings that were asked for. The rest follow from these and the solver.
struct PrecisionRequest {
  std::optional<Format> format;                       ///< For all roles.
  std::array<std::optional<Format>, 4> role_formats;  ///< For one Role each.
  std::optional<Rounding> rounding = Rounding::near;  ///< None for `void`: do not round.
  std::optional<Format> center;                       ///< The centre's format.
  std::optional<DeltaRule> delta_rule;                ///< For bit-centred solvers.
  std::optional<Scaling> scaling;                     ///< Whether tensors have scales.
  std::optional<Accumulator> accumulator;             ///< For matrix products.
  bool saturate = false;                              ///< Clamp instead of overflowing.

  std::array<std::optional<Rounding>, 4> role_roundings{};  ///< For one Role each.
  bool rounding_given =
      false;  ///< Whether `near` was asked for, as fixed point defaults to `stoc`.
  std::optional<int> random_bits{};                 ///< Makes every `stoc` a few-bit mode.
  std::optional<StochasticVariant> stoc_variant{};  ///< That mode's variant; by default C.
  std::optional<int> bias{};                        ///< The exponent bias of `format`.
  bool flush_to_zero = false;                       ///< In every floating-point working format.
  std::vector<LayerRequest> layers{};               ///< Exceptions. A later one wins.

  std::optional<Accumulation> accumulation{};       ///< Takes the place of `accumulator`.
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

  /// Whether the block scale of `format` was named. If not, weights that are updated in place take
  /// BlockScale::up for BlockScale::floor.
  bool scale_given = false;
  bool weight_scale_given = false;  ///< The same for the weights' own format.
};

}  // namespace halp
