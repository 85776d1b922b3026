/// \file
/// Another format or rounding mode for some layers, as a user writes it: `fc2:gradient=e5m2/stoc`.
#pragma once

#include <span>

#include "halp/numerics/precision.hpp"

namespace halp {

/// A format as a user named it. `mxfp4` leaves its block scale open, and `mxfp4:scale=floor` not.
struct FormatChoice : Format {
  /// A format that leaves its scale open, unless `named`.
  FormatChoice(const Format& format, bool named = false) : Format(format), names_scale(named) {}
  /// As parse_format.
  static FormatChoice parse(std::string_view name);
  /// The text that parse() reads as this.
  std::string spec() const;

  bool names_scale;  ///< Whether the name says how blocks are scaled.
};

/// What some layers are to have instead of the run's own format or mode.
struct LayerOverride {
  /// Layers, or prefixes of their names. "first" is the first layer and the examples, and "last"
  /// the last layer and the loss.
  std::vector<std::string> names;
  std::optional<Role> role;            ///< By default all, but for the momentum of master weights.
  std::optional<FormatChoice> format;  ///< By default the one that they would have had.
  std::optional<Rounding> rounding;    ///< The same for the mode.
};

/// Reads overrides of the form `NAME[,NAME...][:ROLE]=VALUE`, with commas between them. A value is
/// `FORMAT`, `ROUNDING` or `FORMAT/ROUNDING`. \throws InputError, saying what would work.
std::vector<LayerOverride> parse_layer_overrides(std::string_view text);
/// The text that parse_layer_overrides reads as these.
std::string layer_overrides_text(std::span<const LayerOverride> overrides);

}  // namespace halp
