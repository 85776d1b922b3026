// Scalar loops in LowFloat beside the same loops in Eigen::half. It prints CSV for low_float.py.
//
// The operators are compiled into the user's own code, so this is built once for each set of flags.
#include "halp/emu/low_float.hpp"

#if defined(HALP_EIGEN_WITH_F16C) && defined(__F16C__)
#define EIGEN_HAS_FP16_C
#endif

#include <Eigen/Core>
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <random>
#include <vector>

namespace {

constexpr std::size_t length = 1 << 16;  // Too long for a branch predictor to learn.
constexpr std::size_t order = 96;

template <class T>
[[gnu::noinline]] T dot(const T* x, const T* y, std::size_t n) {
  T sum(0);
  for (std::size_t i = 0; i < n; ++i) sum += x[i] * y[i];
  return sum;
}

template <class T>
[[gnu::noinline]] void axpy(T a, const T* x, T* y, std::size_t n) {
  for (std::size_t i = 0; i < n; ++i) y[i] += a * x[i];
}

/// Gaussian elimination with partial pivoting, on rows.
template <class T>
[[gnu::noinline]] void eliminate(T* a, std::size_t n) {
  for (std::size_t k = 0; k < n; ++k) {
    std::size_t pivot = k;
    for (std::size_t i = k + 1; i < n; ++i) {
      if (abs(a[i * n + k]) > abs(a[pivot * n + k])) pivot = i;
    }
    if (pivot != k) std::swap_ranges(a + k * n, a + k * n + n, a + pivot * n);
    if (a[k * n + k] == T(0)) continue;
    for (std::size_t i = k + 1; i < n; ++i) {
      const T multiplier = a[i * n + k] /= a[k * n + k];
      for (std::size_t j = k + 1; j < n; ++j) a[i * n + j] -= multiplier * a[k * n + j];
    }
  }
}

enum class Loop : std::uint8_t { dot, axpy, elimination };

/// The loops' operands, uniform in (-1, 1), and the last result. A sign is turned where the dot
/// product would pass ±4, so that no format spends its time on infinity.
template <class T>
struct Work {
  std::vector<T> x, y, result;

  Work() {
    std::mt19937 engine(1);
    std::uniform_real_distribution<float> uniform(-1, 1);
    float sum = 0;
    for (std::size_t i = 0; i < length; ++i) {
      const float a = uniform(engine);
      float b = uniform(engine);
      if (std::abs(sum + a * b) > 4) b = -b;
      sum += a * b;
      x.emplace_back(a);
      y.emplace_back(b);
    }
  }

  /// The CPU time of one run, in nanoseconds for each multiplication with its addition.
  double time(Loop loop) {
    const auto now = [] {
      timespec moment{};
      clock_gettime(CLOCK_THREAD_CPUTIME_ID, &moment);
      return 1e9 * static_cast<double>(moment.tv_sec) + static_cast<double>(moment.tv_nsec);
    };
    volatile std::size_t n =
        loop == Loop::elimination ? order : length;  // Unknown, as a user's is.
    result = y;
    const double start = now();
    if (loop == Loop::dot) result[0] = dot(x.data(), y.data(), n);
    if (loop == Loop::axpy) axpy(T(0.7F), x.data(), result.data(), n);
    if (loop == Loop::elimination) eliminate(result.data(), n);
    constexpr std::size_t updates = (order - 1) * order * (2 * order - 1) / 6;
    return (now() - start) / static_cast<double>(loop == Loop::elimination ? updates : length);
  }
};

/// Prints the best times of both types, which take turns.
template <class T>
void race(const char* name) {
  Work<T> ours;
  Work<Eigen::half> peer;
  for (const auto& [loop, title] : {std::pair(Loop::dot, "dot"), std::pair(Loop::axpy, "axpy"),
                                    std::pair(Loop::elimination, "elimination")}) {
    double our_best = HUGE_VAL;
    double peer_best = HUGE_VAL;
    for (int turn = 0; turn < 60; ++turn) {
      our_best = std::min(our_best, ours.time(loop));
      peer_best = std::min(peer_best, peer.time(loop));
    }
    if (std::is_same_v<T, halp::LowFloat<5, 10>> &&
        std::memcmp(ours.result.data(), peer.result.data(), length * sizeof(T)) != 0) {
      std::fprintf(stderr, "error: %s in fp16 differs from Eigen::half's\n", title);
      std::exit(1);
    }
    std::printf("%s,%s,%.4f,%.4f\n", name, title, our_best, peer_best);
  }
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): only e2m1fn throws, at a NaN that never arises.
  using halp::BasicFloat, halp::LowFloat, halp::Rounded, halp::Rounding;
  std::printf("%s %s, Eigen %d.%d.%d\n",
#ifdef __clang__
              "Clang", __clang_version__,
#else
              "GCC", __VERSION__,
#endif
              EIGEN_WORLD_VERSION, EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
  race<LowFloat<5, 10>>("fp16");
  race<LowFloat<8, 7>>("bf16");
  race<LowFloat<6, 9>>("e6m9");
  race<LowFloat<10, 5>>("e10m5");
  race<LowFloat<5, 6>>("e5m6");
  race<LowFloat<3, 12>>("e3m12");
  race<LowFloat<5, 2>>("e5m2");
  race<BasicFloat<halp::formats::e4m3fn>>("e4m3fn");
  race<BasicFloat<halp::formats::e2m1fn>>("e2m1fn");
  race<Rounded<LowFloat<5, 10>, Rounding::zero>>("fp16 zero");
  race<Rounded<LowFloat<5, 10>, Rounding::stoc>>("fp16 stoc");
}
