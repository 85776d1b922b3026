// The parts of a model that halp minbits --per-layer gives formats to, and the flags that do so.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "run/options.hpp"

namespace halp::sweep {

/// One role in one layer.
struct Part {
  std::string layer;
  Role role;
  std::size_t values = 0;  // How many of them a training step rounds.
};

/// The parts in these roles that hold any values, in the model's order. It takes the first step of
/// the run to count them. What the run's own `--layer` gives a format to is left out.
/// \throws InputError as halp train does.
std::vector<Part> count_parts(const Settings& run, std::span<const Role> roles);

/// The `--layer` settings that give each part its format, where the run's own is `common`.
Settings part_overrides(std::span<const Part> parts, std::span<const std::string> formats,
                        std::string_view common);

}  // namespace halp::sweep
