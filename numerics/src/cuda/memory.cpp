#include "cuda/memory.hpp"

#include <fmt/format.h>

namespace halp::cuda {
namespace {

DeviceStorage& device(const Tensor& tensor) {
  return static_cast<DeviceStorage&>(tensor.storage());
}

}  // namespace

std::size_t free_memory() {
  std::size_t available = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&available, &total), "measure the GPU's memory");
  return available;
}

Memory allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    throw std::runtime_error(fmt::format(
        "the GPU is out of memory: {:.1f} MiB more are needed, and {:.1f} are free. Try a smaller "
        "--batch-size, --on-site-compute or --train-limit",
        static_cast<double>(bytes) / (1 << 20), static_cast<double>(free_memory()) / (1 << 20)));
  }
  check(status, "allocate memory");
  return {static_cast<std::byte*>(memory), [](std::byte* first) {
            cudaDeviceSynchronize();  // Queued kernels may still use it.
            cudaFree(first);
          }};
}

Memory Arena::take(std::size_t bytes) {
  if (!cuts_ || bytes > pieces * page_bytes) return allocate(bytes);
  if (used_ + bytes > size_) {
    const std::size_t size = aligned(pieces * aligned(bytes), page_bytes);
    slab_ = allocate(size);
    size_ = size;
    used_ = 0;
  }
  return {slab_, slab_.get() + std::exchange(used_, used_ + aligned(bytes))};
}

Carrier carrier_of(const Precision& precision) {
  const Format& format = precision.format;
  if (precision.wide()) return Carrier::f64;
  if (format.blocks) return Carrier::f32;
  const auto holds = [&format](const Format& carrier) {
    return format.mantissa_bits <= carrier.mantissa_bits &&
           std::max(format.max(), -format.lowest()) <= carrier.max() &&
           detail::pow2(format.min_exponent() - format.mantissa_bits) >= carrier.min_positive();
  };
  if (holds(formats::fp16)) return Carrier::f16;
  return format.saturating() == formats::bf16.saturating() ? Carrier::bf16 : Carrier::f32;
}

View view_of(const Tensor& tensor) {
  const DeviceStorage& storage = device(tensor);
  const Carrier carrier = carrier_of(storage.precision);
  return {storage.memory.get() + tensor.offset() * size_of(carrier),
          storage.has_scale ? storage.scale : nullptr, carrier, to_index(tensor.offset())};
}

View target(const Tensor& tensor, bool has_scale) {
  device(tensor).has_scale = has_scale;
  return view_of(tensor);
}

}  // namespace halp::cuda
