/// \file
/// How tensors are stored, and the policy that gives each role in training its precision.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "halp/emu/accumulate.hpp"
#include "halp/emu/choice.hpp"
#include "halp/emu/round.hpp"

namespace halp {

/// Whether a tensor has a scale of its own.
enum class Scaling : std::uint8_t {
  none,    ///< The values are those of the format.
  tensor,  ///< They are multiplied by one power of two, chosen anew at every store.
};

/// How the change in a nonlinear function, f(x + δ) - f(x), is found.
enum class DeltaRule : std::uint8_t {
  stable,    ///< By a formula whose error shrinks with δ.
  subtract,  ///< By subtracting two rounded values, as the original simulator does.
};

/// The part that a tensor plays in training.
enum class Role : std::uint8_t { weight, activation, gradient, momentum };
/// Every Role.
inline constexpr std::array all_roles{Role::weight, Role::activation, Role::gradient,
                                      Role::momentum};

/// The names of the Scaling values.
inline constexpr Choices<Scaling, 2> scaling_names{"scaling", {"none", "tensor"}};
/// The names of the DeltaRule values.
inline constexpr Choices<DeltaRule, 2> delta_rule_names{"delta rule", {"stable", "subtract"}};
/// The names of the Role values.
inline constexpr Choices<Role, 4> role_names{"role",
                                             {"weight", "activation", "gradient", "momentum"}};

/// What happens to a value when it is stored in a tensor.
struct Precision {
  Format format = formats::fp32;       ///< The values that it may take, before the scale.
  Rounding rounding = Rounding::near;  ///< How it gets to one of them.
  Scaling scaling = Scaling::none;     ///< Whether there is a scale.

  /// Whether the values need a `double` to carry them.
  constexpr bool wide() const { return !format.fits_in<float>(); }
  /// Precisions are equal when all their fields are.
  constexpr bool operator==(const Precision&) const = default;
};

/// Whether `name` begins with `prefix`, and neither a word nor a number is cut in two there. So
/// "fc1" covers "fc1.relu" and "fc1.weight" but not "fc10", and "fc" covers all three.
bool name_covers(std::string_view prefix, std::string_view name);

/// Another precision for one role in some layers.
struct LayerPrecision {
  std::string layers;  ///< It holds for every layer and parameter whose name this covers.
  Role role;           ///< The role.
  Format format;       ///< Its format there.
  Rounding rounding;   ///< Its mode there.

  /// Overrides are equal when all their fields are.
  bool operator==(const LayerPrecision&) const = default;
};

/// The name under which a policy knows the examples, as if they were a layer's output.
inline constexpr std::string_view input_layer = "input";
/// The same for the loss and its gradient.
inline constexpr std::string_view loss_layer = "loss";

/// The precision of everything in a run.
struct PrecisionPolicy {
  /// The inner loop's format for each Role.
  std::array<Format, 4> formats{halp::formats::fp32, halp::formats::fp32, halp::formats::fp32,
                                halp::formats::fp32};
  Rounding rounding = Rounding::near;        ///< The inner loop's mode, unless `roundings` has one.
  Scaling scaling = Scaling::none;           ///< The inner loop's scaling, for every tensor.
  DeltaRule delta_rule = DeltaRule::stable;  ///< For bit-centred solvers.
  /// fp32 or fp64: the format of the centre, the recentering pass and sums of gradients.
  Format center = halp::formats::fp32;
  /// The mode of each Role that has its own. GCC 12 cannot read a plain `{}` at compile time.
  std::array<std::optional<Rounding>, 4> roundings{std::nullopt, std::nullopt, std::nullopt,
                                                   std::nullopt};
  std::vector<LayerPrecision> layers{};  ///< Overrides. The last that fits holds.
  /// Whether a solver without a centre updates weights in the centre's format, and gives each pass
  /// a rounded copy of them.
  bool master_weights = false;
  /// How the inner loop's products are summed. Plain fp32 becomes fp64 where a factor is wide.
  Accumulation accumulation{};

  /// The policy that gives every role the same precision.
  static constexpr PrecisionPolicy uniform(const Precision& precision,
                                           const Format& center = halp::formats::fp32) {
    const Format& format = precision.format;
    return {.formats = {format, format, format, format},
            .rounding = precision.rounding,
            .scaling = precision.scaling,
            .center = center};
  }

  /// The inner loop's precision for one role, in the layers that have no override.
  constexpr Precision operator[](Role role) const {
    const auto index = static_cast<std::size_t>(role);
    return {formats.at(index), roundings.at(index).value_or(rounding), scaling};
  }
  /// The inner loop's precision for one role in the layer, or of the parameter, with this name.
  Precision at(std::string_view name, Role role) const;
  /// Every precision that one role has in some layer.
  std::vector<Precision> all(Role role) const;
  /// Whether the passes of the inner loop, or a momentum that is no master tensor, use this format.
  bool works_in(const Format& format) const;
  /// Whether a momentum in this precision is kept with master weights, apart from the passes.
  constexpr bool is_master(const Precision& precision) const {
    return master_weights && precision.format == center;
  }

  /// Whether products are summed otherwise than in plain fp32 or fp64.
  constexpr bool emulates_sums() const {
    return accumulation != Accumulation() && accumulation != Accumulation{halp::formats::fp64};
  }
  /// How products outside the inner loop are summed: in fp64 if the inner loop's are, or if it has
  /// a wide format; and else in fp32.
  Accumulation native_accumulation() const;
  /// The policy of work that is done wholly in the centre's format.
  PrecisionPolicy at_center() const;
  /// Policies are equal when all their fields are.
  bool operator==(const PrecisionPolicy&) const = default;
};

/// \throws InputError if the policy holds a format that cannot be trained in.
void require_valid(const PrecisionPolicy& policy);

}  // namespace halp
