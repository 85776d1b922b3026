/// \file
/// Rounding arrays under scales, and transforming them, on the CPU. The results are those that
/// quantize.hpp and hadamard.hpp define, however the work is shared out.
#pragma once

#include <cstddef>
#include <functional>

#include "halp/emu/choice.hpp"
#include "halp/emu/hadamard.hpp"
#include "halp/emu/quantize.hpp"

namespace halp {

/// The names of the ScaleRule values.
inline constexpr Choices<ScaleRule, 13> scale_rule_names{
    "scale",
    {"none", "given", "amax", "torchao", "torchao-pow2", "torchao-block", "te", "te-pow2",
     "deepgemm", "deepgemm-pow2", "tseng", "torch-int", "torchao-int"}};

/// The quantiser. Its format saturates if the rule takes scales from the data.
/// \throws InputError if the rule cannot serve the format.
Quantizer make_quantizer(const Format& format, Rounding rounding, ScaleRule rule);

/// \throws InputError unless the call's parts fit together.
void require_valid(const QuantizeCall& call);
/// The same, for a transform.
void require_valid(const TransformCall& call);

/// Does the tasks from `begin` to `end`. It does not throw.
using Tasks = std::function<void(std::size_t begin, std::size_t end)>;
/// Has `count` tasks done, on any threads. Together they take about `cycles`. An empty function
/// leaves them to the calling thread.
using ShareOut = std::function<void(std::size_t count, std::size_t cycles, const Tasks& tasks)>;

/// Does the call. \throws InputError as require_valid does.
void quantize(const QuantizeCall& call, const ShareOut& share_out = {});
/// Does the call. \throws InputError as require_valid does.
void transform(const TransformCall& call, const ShareOut& share_out = {});

/// The greatest magnitude of `size` floats, or with `wide` doubles, or 0.
double greatest_magnitude(const void* values, bool wide, std::size_t size, Skip skip,
                          const ShareOut& share_out = {});

}  // namespace halp
