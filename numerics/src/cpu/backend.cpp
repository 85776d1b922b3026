#include <fmt/format.h>

#include <utility>

#include "cpu/blocks.hpp"
#include "cpu/convolve.hpp"
#include "cpu/emulate.hpp"
#include "cpu/map.hpp"
#include "cpu/move.hpp"
#include "cpu/small_convolve.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/simd.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp {
namespace cpu {
namespace {

/// A tensor as a matrix of `rows` by `columns`, or as the transpose of one stored the other way.
Matrix as_matrix(const Tensor& tensor, std::size_t rows, std::size_t columns, bool transposed) {
  return {any_elements(tensor), {transposed ? 1 : columns}, {transposed ? rows : 1}};
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(std::size_t threads) : pool_(threads), mapper_(pool_), convolver_(pool_) {}

  std::string description() const override {
    return fmt::format("cpu ({}, {} thread{})", simd_target(), pool_.size(),
                       pool_.size() == 1 ? "" : "s");
  }
  bool takes_plans() const override { return true; }

  std::unique_ptr<Storage> allocate(std::size_t capacity, bool wide) override {
    auto storage = std::make_unique<HostStorage>();
    storage->buffer.reserve<std::byte>(capacity * (wide ? sizeof(double) : sizeof(float)));
    storage->wide = wide;
    return storage;
  }

  void upload(std::span<const double> from, int scale, const Tensor& to) override {
    const DefaultFloatEnvironment environment;
    with_elements(to, [from](auto* first) { std::copy(from.begin(), from.end(), first); });
    host(to).scale = scale;
  }

  int download(const Tensor& from, std::span<double> to) override {
    const DefaultFloatEnvironment environment;
    with_elements(from, [&](const auto* first) { std::copy_n(first, from.size(), to.begin()); });
    return host(from).scale;
  }

  void map(const MapCall& call) override {
    const DefaultFloatEnvironment environment;
    const std::optional<std::size_t> result = mapper_.run(call);
    if (!result || overflow_ || call.site.may_overflow) return;
    overflow_ = store_name(call.site, call.outputs[*result]);
  }

  void round_blocks(const BlockCall& call) override {
    const DefaultFloatEnvironment environment;
    if (cpu::round_blocks(call, pool_) || overflow_ || call.site.may_overflow) return;
    overflow_ = store_name(call.site, call.to);
  }

  void gemm(const GemmCall& call) override { multiply_matrices(call, 1); }
  void gemm_batch(const GemmCall& call) override {
    call.plan ? Backend::gemm_batch(call) : multiply_matrices(call, call.out.shape()[0]);
  }

  void convolve(const ConvolutionCall& call) override {
    const DefaultFloatEnvironment environment;
    if (!convolve_small(call, pool_)) convolver_.run(call);
    host(call.out).scale = host(call.a).scale + host(call.b).scale;
  }

  void move(const MoveCall& call) override {
    const DefaultFloatEnvironment environment;
    cpu::move(call, pool_);
  }
  void concatenate(const ConcatenateCall& call) override {
    const DefaultFloatEnvironment environment;
    cpu::concatenate(call);
  }

  std::optional<std::string> take_overflow() override { return std::exchange(overflow_, {}); }

 private:
  void multiply_matrices(const GemmCall& call, std::size_t count) {
    const DefaultFloatEnvironment environment;
    const Matrix a = as_matrix(call.a, call.m, call.k, call.transposes.a);
    const Matrix b = as_matrix(call.b, call.k, call.n, call.transposes.b);
    with_elements(call.out, [&]<class T>(T* c) {
      multiply(Product<T>{a, b, c, {call.n}, call.m, call.n, call.k, count}, emulation_of(call),
               pool_);
    });
    host(call.out).scale = host(call.a).scale + host(call.b).scale;
  }

  ThreadPool pool_;
  Mapper mapper_;
  Convolver convolver_;
  std::optional<std::string> overflow_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  constexpr int most = 1024;
  if (threads < 0 || threads > most) {
    throw InputError(fmt::format("the number of threads is at most {}, not {}", most, threads));
  }
  return std::make_unique<cpu::CpuBackend>(
      threads > 0 ? static_cast<std::size_t>(threads)
                  : std::min<std::size_t>(cpu::ThreadPool::default_size(), most));
}

}  // namespace halp
