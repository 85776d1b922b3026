/// \file
/// The instruction sets among which kernels choose at run time.
#pragma once

#include <functional>
#include <string_view>

namespace halp {

/// The name of the instruction set in use, such as "AVX2".
std::string_view simd_target();

/// Calls `visit` once for each instruction set that this build and this CPU share, with every
/// kernel held to it. For tests and benchmarks: no other thread may run a kernel meanwhile.
void for_each_simd_target(const std::function<void()>& visit);

}  // namespace halp
