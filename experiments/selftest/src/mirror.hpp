// A back end that does everything twice, and compares.
#pragma once

#include <functional>

#include "halp/experiments/selftest.hpp"

namespace halp {

/// The device and its twin have disagreed.
struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Gives `work` an engine on the device, each of whose operations is repeated on the twin.
Agreement mirrored(Device device, const std::function<void(Engine&)>& work);

/// \throws Mismatch unless the numbers have the same bits. All NaNs count as one.
void require_same(std::string_view what, std::span<const double> found,
                  std::span<const double> expected);

/// Whether the engine's device can multiply matrices of this format. Not every GPU has bf16.
bool can_multiply(Engine& engine, const Format& format);

}  // namespace halp
