#include <fmt/format.h>

#include <atomic>
#include <utility>

#include "cpu/blocks.hpp"
#include "cpu/map.hpp"
#include "cpu/move.hpp"
#include "cpu/multiplier.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/simd.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp {
namespace cpu {
namespace {

void require_whole(const Tensor& tensor) {
  if (tensor.size() == tensor.storage().size) return;
  throw InputError("a slice of a tensor that is held in bytes cannot be stored to: use a copy");
}

/// A storage may get the address of one that another engine has freed. If their versions met too,
/// an Unpacker that read the old one would return its floats for the new.
std::uint64_t first_version() {
  static std::atomic<std::uint64_t> storages = 0;
  return storages++ << 32;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(std::size_t threads) : pool_(threads) {}

  std::string description() const override {
    return fmt::format("cpu ({}, {} thread{})", simd_target(), pool_.size(),
                       pool_.size() == 1 ? "" : "s");
  }
  bool takes_plans() const override { return true; }
  bool has_bytes_for(const Format& format) const override {
    return ByteCode::of(format).has_value();
  }

  std::unique_ptr<Storage> allocate(std::size_t capacity, bool wide) override {
    auto storage = std::make_unique<HostStorage>();
    storage->buffer.reserve<std::byte>(capacity * (wide ? sizeof(double) : sizeof(float)));
    storage->wide = wide;
    storage->version = first_version();
    storage->code = ByteCode{};  // Read as floats before a store, a compact one would be overrun.
    return storage;
  }

  void upload(std::span<const double> from, int scale, const Tensor& to) override {
    const DefaultFloatEnvironment environment;
    if (to.storage().compact) {
      require_whole(to);
      host(to).hold(std::nullopt);
    }
    with_elements(to, [from](auto* first) { std::copy(from.begin(), from.end(), first); });
    host(to).scale = scale;
  }

  void upload_pixels(std::span<const std::uint8_t> bytes, const PixelScale& scale,
                     const Tensor& to) override {
    if (!to.storage().compact) return Backend::upload_pixels(bytes, scale, to);
    host(to).hold(ByteCode{.kind = ByteCode::Kind::pixels, .scale = scale});
    std::ranges::copy(bytes, all_bytes(to) + to.offset());
    host(to).scale = 0;
  }

  int download(const Tensor& from, std::span<double> to) override {
    const DefaultFloatEnvironment environment;
    with_elements(unpack_(from),
                  [&](const auto* first) { std::copy_n(first, from.size(), to.begin()); });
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
    const bool finite = cpu::round_blocks(call, unpack_(call.from), pool_);
    if (finite || overflow_ || call.site.may_overflow) return;
    overflow_ = store_name(call.site, call.to);
  }

  void gemm(const GemmCall& call) override { multiplier_.multiply(call, 1); }
  void gemm_batch(const GemmCall& call) override {
    call.plan ? Backend::gemm_batch(call) : multiplier_.multiply(call, call.out.shape()[0]);
  }
  void convolve(const ConvolutionCall& call) override { multiplier_.convolve(call); }

  void move(const MoveCall& call) override {
    const DefaultFloatEnvironment environment;
    cpu::move(call, unpack_, pool_);
  }
  void concatenate(const ConcatenateCall& call) override {
    const DefaultFloatEnvironment environment;
    cpu::concatenate(call, unpack_);
  }

  std::optional<std::string> take_overflow() override { return std::exchange(overflow_, {}); }

 private:
  ThreadPool pool_;
  Unpacker unpack_{pool_};
  Mapper mapper_{pool_};
  Multiplier multiplier_{pool_, unpack_};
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
