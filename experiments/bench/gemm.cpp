// GEMM with fp32 accumulation, beside OpenBLAS's sgemm on as many threads.
#include <cblas.h>

#include <cmath>
#include <string>
#include <vector>

#include "halp/numerics/engine.hpp"
#include "halp/numerics/normal.hpp"
#include "race.hpp"

namespace halp::bench {
namespace {

void gemm(benchmark::State& state, const Precision& precision) {
  const auto size = [&state](std::size_t i) { return static_cast<std::size_t>(state.range(i)); };
  const auto whole = [&state](std::size_t i) { return static_cast<int>(state.range(i)); };
  const auto [m, n, k] = std::tuple(size(0), size(1), size(2));
  const Transposes transposes{state.range(3) != 0, state.range(4) != 0};
  Engine engine(make_cpu_backend(whole(5)));
  openblas_set_num_threads(whole(5));

  const auto matrix = [&](const Shape& shape, std::uint64_t seed) {
    return engine.from_values(random_normal(shape.size(), RandomStream(seed)), shape, precision);
  };
  const auto floats = [&engine](const Tensor& tensor) {
    const std::vector<double> values = engine.values(tensor);
    return std::vector<float>(values.begin(), values.end());
  };
  const Tensor a = matrix(transposes.a ? Shape{k, m} : Shape{m, k}, 1);
  const Tensor b = matrix(transposes.b ? Shape{n, k} : Shape{k, n}, 2);
  const std::vector<float> peer_a = floats(a);
  const std::vector<float> peer_b = floats(b);
  std::vector<float> peer_c(m * n);
  const auto ours = [&] { return engine.gemm(a, b, transposes, Accumulation{formats::fp32}); };
  const auto peer = [&] {
    cblas_sgemm(CblasRowMajor, transposes.a ? CblasTrans : CblasNoTrans,
                transposes.b ? CblasTrans : CblasNoTrans, whole(0), whole(1), whole(2), 1,
                peer_a.data(), whole(transposes.a ? 0 : 2), peer_b.data(),
                whole(transposes.b ? 2 : 1), 0, peer_c.data(), whole(1));
  };

  // Each sum is off by at most k·2^-24·Σ|a·b|, and for normal entries Σ|a·b| is below k.
  peer();
  const std::vector<float> c = floats(ours());
  for (std::size_t i = 0; i < c.size(); ++i) {
    if (std::abs(c[i] - peer_c[i]) > 0x1p-23 * static_cast<double>(k * k)) {
      return state.SkipWithError("the two products differ");
    }
  }
  race(state, ours, "openblas", peer, "flop/s", 2 * static_cast<double>(m * n * k));
  state.SetLabel(openblas_get_corename());
}

[[maybe_unused]] const bool described = [] {
#ifdef __clang__
  benchmark::AddCustomContext("compiler", "Clang " __clang_version__);
#else
  benchmark::AddCustomContext("compiler", "GCC " __VERSION__);
#endif
  const std::string build = openblas_get_config();  // "OpenBLAS", its version, and its options.
  benchmark::AddCustomContext("openblas", build.substr(0, build.find(' ', build.find(' ') + 1)) +
                                              " with its " + openblas_get_corename() + " kernels");
  return true;
}();

// The factors are floats, so the time includes making integers of them.
BENCHMARK_CAPTURE(gemm, e2m1fn, {formats::e2m1fn, Rounding::near, Scaling::tensor})
    ->ArgNames({"m", "n", "k", "ta", "tb", "threads"})
    ->Args({256, 256, 256, 0, 0, 1})
    ->Args({1024, 1024, 1024, 0, 0, 1})
    ->Args({1024, 1024, 1024, 0, 0, 2})
    ->UseManualTime()
    ->MinTime(0.2)
    ->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(gemm, int8, {formats::integer(8), Rounding::near, Scaling::tensor})
    ->ArgNames({"m", "n", "k", "ta", "tb", "threads"})
    ->Args({1024, 1024, 1024, 0, 0, 1})
    ->UseManualTime()
    ->MinTime(0.2)
    ->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(gemm, fp32, {})
    ->ArgNames({"m", "n", "k", "ta", "tb", "threads"})
    ->Args({256, 256, 256, 0, 0, 1})
    ->Args({512, 512, 512, 0, 0, 1})
    ->Args({1024, 1024, 1024, 0, 0, 1})
    ->Args({1024, 1024, 1024, 0, 1, 1})
    ->Args({1024, 1024, 1024, 1, 0, 1})
    ->Args({100, 10, 784, 0, 1, 1})  // The two products of a step of MNIST logreg.
    ->Args({10, 784, 100, 1, 0, 1})
    ->Args({256, 256, 256, 0, 0, 2})
    ->Args({1024, 1024, 1024, 0, 0, 2})
    ->UseManualTime()
    ->MinTime(0.2)
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace halp::bench
