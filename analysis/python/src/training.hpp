// One run of `halp train`, for a caller that is not a terminal.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "halp/experiments/dataset.hpp"
#include "halp/solvers/events.hpp"

namespace halp::python {

/// How a run reaches its caller. None of these may throw.
struct Hooks {
  std::function<void(const std::string&)> warn;
  std::function<void(const EpochEvent&)> on_epoch;
  std::function<bool()> should_stop;
};

struct NamedValues {
  std::string name;
  Shape shape;
  std::vector<double> values;
};

struct TrainedModel {
  std::vector<NamedValues> parameters;
  std::vector<NamedValues> buffers;
};

/// \throws InputError as `halp train` would for these flags, before it loads any data.
void check_flags(std::span<const std::string> flags);

/// Does what `halp train` does with these flags, on `arrays` if they are given.
TrainedModel train(std::span<const std::string> flags, const std::optional<ArrayData>& arrays,
                   const Hooks& hooks);

}  // namespace halp::python
