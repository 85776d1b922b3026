#include <fmt/format.h>

#include "cuda/map.hpp"
#include "cuda/move.hpp"
#include "cuda/products.hpp"
#include "cuda/transfer.hpp"
#include "halp/numerics/gpu.hpp"

namespace halp {
namespace cuda {
namespace {

class PlainCuda final : public Baseline {
 public:
  explicit PlainCuda(Queue& queue) : queue_(queue), cublas_(queue, Cublas::Settings::plain) {}

  void copy(const Tensor& from, const Tensor& to) override {
    const View source = view_of(from);
    queue_.copy(target(to, false).first, source.first, from.size() * size_of(source.carrier),
                cudaMemcpyDeviceToDevice);
  }

  void multiply(const Tensor& a, const Tensor& b, const Tensor& out) override {
    const Index side = to_index(a.shape().columns());
    cublas_.multiply(
        {{view_of(a), side}, {view_of(b), side}, {target(out, false), side}, {}, side, side, side});
  }

  void calculate(const Tensor& operands, const Tensor& results) override {
    const Index count = to_index(operands.shape().columns());
    queue_.run(Calculate{view_of(operands), target(results, false), count},
               queue_.gpu().grid_for(count));
  }

 private:
  Queue& queue_;
  Cublas cublas_;
};

class CudaBackend final : public Backend {
 public:
  std::string description() const override { return fmt::format("cuda ({})", gpu_.name()); }
  bool takes_plans() const override { return true; }

  std::vector<std::pair<std::string, std::string>> versions() const override {
    return {
        {"gpu", gpu_.name()},
        {"gpu_capability", fmt::format("{}.{}", gpu_.capability() / 10, gpu_.capability() % 10)},
        {"gpu_driver", gpu_.driver()},
        {"cuda_toolkit", cuda_version_text(CUDART_VERSION)},
        {"cublas", Cublas::version()}};
  }
  std::optional<std::size_t> available_memory() const override { return free_memory(); }
  Baseline* baseline() override { return plain_ ? &*plain_ : &plain_.emplace(queue_); }

  std::size_t element_bytes(const Precision& precision) const override {
    return size_of(carrier_of(precision));
  }
  std::unique_ptr<Storage> allocate(std::size_t capacity, bool wide) override {
    return std::make_unique<DeviceStorage>(arena_,
                                           capacity * (wide ? sizeof(double) : sizeof(float)));
  }
  void upload(std::span<const double> elements, int scale, const Tensor& to) override {
    transfers_.upload(elements, scale, to);
  }
  int download(const Tensor& from, std::span<double> elements) override {
    return transfers_.download(from, elements);
  }
  void download_numbers(std::span<const Tensor> from, std::span<double> numbers) override {
    transfers_.download_numbers(from, numbers);
  }

  void map(const MapCall& call) override { mapper_.run(call); }
  void round_blocks(const BlockCall& call) override { mapper_.run(call); }
  void gemm(const GemmCall& call) override { multiplier_.run(call); }
  void gemm_batch(const GemmCall& call) override {
    call.plan ? Backend::gemm_batch(call) : multiplier_.run_batch(call);
  }
  void convolve(const ConvolutionCall& call) override { multiplier_.run(call); }
  void move(const MoveCall& call) override { mover_.run(call); }
  void concatenate(const ConcatenateCall& call) override { mover_.run(call); }

  std::optional<std::string> take_overflow() override { return signals_.take_overflow(); }
  /// Enough that the queue's running dry costs little, and few enough that progress looks smooth.
  std::size_t steps_ahead() const override { return 32; }
  std::uint64_t stores() const override { return signals_.stores(); }
  std::uint64_t stores_before_overflow() const override {
    return signals_.stores_before_overflow();
  }

 private:
  Gpu gpu_;
  Queue queue_{gpu_};
  Multiplier multiplier_{queue_};
  Arena arena_;
  Signals signals_{queue_};
  Transfers transfers_{queue_, signals_};
  Mapper mapper_{queue_, arena_, signals_};
  Mover mover_{queue_, signals_};
  std::optional<PlainCuda> plain_;
};

}  // namespace
}  // namespace cuda

void require_gpu() {
  const cuda::Gpu gpu;
  cuda::Cublas::version();
}

std::unique_ptr<Backend> make_cuda_backend() { return std::make_unique<cuda::CudaBackend>(); }

}  // namespace halp
