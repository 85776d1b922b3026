// Rounding float arrays on one core, beside memcpy.
#include <fmt/format.h>

#include <cstring>
#include <vector>

#include "halp/emu/array.hpp"
#include "halp/emu/names.hpp"
#include "halp/numerics/normal.hpp"
#include "race.hpp"

namespace halp::bench {
namespace {

void round_array(benchmark::State& state, Format format, Rounding mode, std::size_t size) {
  static const std::vector<double> normal = random_normal(std::size_t{1} << 24, RandomStream(1));
  // On cache lines, and half a page out of step: glibc's memcpy can be ten times slower between
  // arrays that start at nearly the same place in their pages, which would flatter us.
  std::vector<float> memory(2 * size + 1024);
  float* const first =
      memory.data() + (0 - reinterpret_cast<std::uintptr_t>(memory.data())) % 64 / 4;
  std::copy_n(normal.begin(), size, first);
  const std::span<const float> in(first, size);
  const std::span<float> out(first + size + 512, size);
  race(
      state, [&] { round(in, out, format, mode); }, "memcpy",
      [&] { std::memcpy(out.data(), in.data(), size * sizeof(float)); }, "elements/s",
      static_cast<double>(size));
}

const bool roundings_registered = [] {
  for (const Rounding mode : {Rounding::near, Rounding::stoc, few_bit(StochasticVariant::c, 4)}) {
    for (const std::size_t size : {std::size_t{1} << 15, std::size_t{1} << 24}) {
      // One format for each path through the kernels, and the ones that people use most.
      for (const char* name :
           {"fp16", "bf16", "e4m3fn", "e5m2fnuz", "e2m1fn", "e4m0", "e5m23", "e10m12", "e8m0",
            "fp16:ftz", "int8", "mxfp8_e4m3", "mxfp4", "mxint8", "nvfp4"}) {
        const auto label = fmt::format("round/{}/{}/{}", rounding_name(mode), size, name);
        benchmark::RegisterBenchmark(label.c_str(), round_array, parse_format(name), mode, size)
            ->UseManualTime()
            ->Iterations(size > 1000000 ? 10 : 2000)
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
  return true;
}();

}  // namespace
}  // namespace halp::bench
