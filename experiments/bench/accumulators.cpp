// GEMM with an emulated accumulator on one core, beside OpenBLAS's sgemm.
#include <cblas.h>
#include <fmt/format.h>

#include <array>
#include <chrono>
#include <ctime>
#include <string>
#include <vector>

#include "halp/emu/names.hpp"
#include "halp/emu/simd.hpp"
#include "halp/numerics/engine.hpp"
#include "halp/numerics/normal.hpp"
#include "race.hpp"

namespace halp::bench {
namespace {

/// The time for which this thread has run. These products outlast a time slice on a busy machine.
struct ThreadClock {
  static std::chrono::nanoseconds now() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }
};

struct Case {
  const char* factors;
  const char* accumulator;
  std::array<int, 3> mnk{256, 256, 512};
};

constexpr std::array cases{
    Case{"fp16", "fp16"},
    Case{"fp16", "fp16,away"},
    Case{"fp16", "fp16,zero"},
    Case{"fp16", "fp16,up"},
    Case{"fp16", "fp16,down"},
    Case{"fp16", "fp16,odd"},
    Case{"fp16", "fp16,stoc"},
    Case{"fp16", "fp16,stoc-c4"},
    Case{"fp16", "fp16:ftz"},
    Case{"fp16", "fp16,unfused"},
    Case{"fp16", "fp16,zero,unfused"},
    Case{"fp16", "fp16,stoc,unfused"},
    Case{"fp16", "fp16,chunk=64,outer=fp32"},
    Case{"e5m2", "e6m9,stoc,chunk=64"},
    Case{"bf16", "bf16"},
    Case{"e5m2", "e5m2"},
    Case{"e4m3fn", "e4m3fn:sat"},
    Case{"e4m3fn", "int16:frac=8"},
    Case{"fp32", "fp16"},
    Case{"fp16", "fp32,zero"},
    Case{"fp32", "fp16,stoc"},
    Case{"fp16", "fp64,stoc", {64, 64, 64}},
    Case{"fp16", "fp16", {100, 10, 784}},  // The forward product of MNIST logreg.
    Case{"fp16", "v100"},
    Case{"fp16", "a100"},
    Case{"tf32", "a100"},
    Case{"fp16", "h100"},
    Case{"e4m3fn", "h100"},
    Case{"bf16", "b200"},
    Case{"fp16", "h100", {100, 10, 784}},
};

void accumulate(benchmark::State& state, const Case& row) {
  const int m = row.mnk[0];
  const int n = row.mnk[1];
  const int k = row.mnk[2];
  Engine engine(make_cpu_backend(1));
  openblas_set_num_threads(1);
  const auto matrix = [&](int rows, int columns, std::uint64_t seed) {
    const Shape shape{static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)};
    return engine.from_values(random_normal(shape.size(), RandomStream(seed)), shape,
                              {parse_format(row.factors)});
  };
  const Tensor a = matrix(m, k, 1);
  const Tensor b = matrix(k, n, 2);
  const Accumulation accumulation = parse_accumulation(row.accumulator);
  const std::vector<float> peer_a(a.size(), 1);
  const std::vector<float> peer_b(b.size(), 1);
  std::vector<float> peer_c(a.shape().rows() * b.shape().columns());
  const auto peer = [&] {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, peer_a.data(), k,
                peer_b.data(), n, 0, peer_c.data(), n);
  };
  race<ThreadClock>(
      state, [&] { engine.gemm(a, b, {}, accumulation); }, "openblas", peer, "flop/s",
      2.0 * m * n * k);
  state.counters["one_in"] = 1 / state.counters["of_openblas"];
  state.SetLabel(std::string(simd_target()) + " against " + openblas_get_corename());
}

/// The same on AVX2, for a CPU that has more. OPENBLAS_CORETYPE=Haswell holds the peer to it too.
void accumulate_on_avx2(benchmark::State& state, const Case& row) {
  bool found = false;
  for_each_simd_target([&] {
    if (simd_target() != "AVX2") return;
    found = true;
    accumulate(state, row);
  });
  if (!found) state.SkipWithError("this CPU has no AVX2");
}

[[maybe_unused]] const bool registered = [] {
  for (const auto& [group, run] : {std::pair("accumulate/", &accumulate),
                                   std::pair("accumulate_avx2/", &accumulate_on_avx2)}) {
    for (const Case& row : cases) {
      const auto [m, n, k] = row.mnk;
      const std::string name =
          fmt::format("{}{}/{}/{}x{}x{}", group, row.factors, row.accumulator, m, n, k);
      benchmark::RegisterBenchmark(name.c_str(), run, row)
          ->UseManualTime()
          ->MinTime(0.05)
          ->Unit(benchmark::kMicrosecond);
    }
  }
  return true;
}();

}  // namespace
}  // namespace halp::bench
