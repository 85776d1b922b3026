#include "halp/numerics/array_device.hpp"

#include <algorithm>
#include <vector>

#include "cpu/emulate.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/quantize_array.hpp"

namespace halp {
namespace cpu {
namespace {

class CpuArrays final : public ArrayDevice {
 public:
  explicit CpuArrays(std::size_t threads) : pool_(threads) {}

  std::size_t scratch_bytes(const TileLayout& /*layout*/) const override { return 0; }

  void quantize(const QuantizeCall& call, void* /*scratch*/) override {
    halp::quantize(call, share_out_);
  }
  void find_amax(const void* values, bool wide, std::size_t size, double* amax,
                 void* /*scratch*/) override {
    *amax = greatest_magnitude(values, wide, size, Skip::nan, share_out_);
  }
  void transform(const TransformCall& call) override { halp::transform(call, share_out_); }

  void multiply(const StackProduct& product, std::size_t first, std::size_t count) override {
    const DefaultFloatEnvironment environment;
    require_valid(product);
    for (std::size_t matrix = first; matrix < first + count; ++matrix) {
      product.wide ? multiply_matrix<double>(product, matrix)
                   : multiply_matrix<float>(product, matrix);
    }
  }

 private:
  template <class T>
  void multiply_matrix(const StackProduct& product, std::size_t matrix) {
    const std::size_t m = product.m;
    const std::size_t n = product.n;
    const std::size_t k = product.k;
    const auto from = [&](const StackFactor& factor, std::size_t rows, std::size_t term) {
      const std::size_t place = factor.place(matrix, 0, term, rows, k);
      const std::size_t bytes = place * (factor.wide ? sizeof(double) : sizeof(float));
      return Elements{static_cast<const std::byte*>(factor.elements) + bytes, factor.wide};
    };
    std::optional<Emulation> emulation;
    if (product.plan) {
      emulation = {*product.plan, product.random, measure(from(product.a, m, 0), m * k),
                   measure(from(product.b, n, 0), n * k)};
    }
    T* const out = static_cast<T*>(product.out) + matrix * m * n;
    T* const sums = product.scaled() ? sums_.reserve<T>(m * n) : out;
    if (product.scaled()) std::fill_n(out, m * n, 0);
    const bool a_turned = product.a.transposed;
    const bool b_turned = product.b.transposed;
    for (std::size_t term = 0; term < k; term += product.run) {
      const Matrix a{from(product.a, m, term), {a_turned ? 1 : k}, {a_turned ? m : 1}};
      const Matrix b{from(product.b, n, term), {b_turned ? n : 1}, {b_turned ? 1 : k}};
      if (emulation) emulation->random = product.stream(matrix, term);
      cpu::multiply(Product<T>{a, b, sums, {n}, m, n, std::min(product.run, k - term)}, emulation,
                    pool_);
      if (product.scaled()) add_run(product, matrix, term, sums, out);
    }
  }

  template <class T>
  static void add_run(const StackProduct& product, std::size_t matrix, std::size_t term,
                      const T* sums, T* totals) {
    const auto scale = [&](const StackFactor& factor, std::size_t row, std::size_t rows) {
      return static_cast<T>(factor.scale(factor.place(matrix, row, term, rows, product.k)));
    };
    const std::size_t n = product.n;
    std::vector<T> right(n);
    for (std::size_t j = 0; j < n; ++j) right[j] = scale(product.b, j, n);
    for (std::size_t i = 0; i < product.m; ++i) {
      const T left = scale(product.a, i, product.m);
      for (std::size_t j = 0; j < n; ++j) totals[i * n + j] += left * right[j] * sums[i * n + j];
    }
  }

  ThreadPool pool_;
  Buffer sums_;
  ShareOut share_out_ = [this](std::size_t count, std::size_t cycles, const Tasks& tasks) {
    pool_.split(count, pool_.worthwhile(cycles), 0,
                [&](std::size_t begin, std::size_t end, void* /*scratch*/) { tasks(begin, end); });
  };
};

}  // namespace
}  // namespace cpu

std::unique_ptr<ArrayDevice> make_cpu_array_device(int threads) {
  constexpr std::size_t most = 1024;
  return std::make_unique<cpu::CpuArrays>(std::min(
      threads > 0 ? static_cast<std::size_t>(threads) : cpu::ThreadPool::default_size(), most));
}

}  // namespace halp
