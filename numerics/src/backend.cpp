#include "halp/numerics/backend.hpp"

#include <cmath>

#include "halp/emu/block.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp {

void Backend::upload_pixels(std::span<const std::uint8_t> bytes, const PixelScale& scale,
                            const Tensor& to) {
  const DefaultFloatEnvironment environment;
  std::vector<double> elements(bytes.size());
  for (std::size_t i = 0; i < bytes.size(); ++i) elements[i] = scale(bytes[i], to.offset() + i);
  upload(elements, 0, to);
}

void Backend::download_numbers(std::span<const Tensor> from, std::span<double> numbers) {
  const DefaultFloatEnvironment environment;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const int scale = download(from[i], numbers.subspan(i, 1));
    numbers[i] = std::ldexp(numbers[i], scale);
  }
}

void Backend::round_blocks(const BlockCall& call) {
  const DefaultFloatEnvironment environment;
  const auto& [format, rounding, scaling] = call.to.precision();
  std::vector<double> elements(call.from.size());
  const int from_scale = download(call.from, elements);
  double top = 0;
  for (const double x : elements) top = std::isfinite(x) ? greater_magnitude(top, x) : top;
  const BlockScales scales = choose_block_scales(std::ldexp(top, from_scale), call.to.precision());
  for (double& x : elements) x = std::ldexp(std::ldexp(x, from_scale), -scales.exponent);

  for (std::size_t number = 0; number < call.layout.block_count(format); ++number) {
    const auto [first, count] = call.layout.block(number, format);
    const std::size_t end = first + count * call.layout.inner;
    double largest = 0;
    for (std::size_t e = first; e < end; e += call.layout.inner) {
      largest = greater_magnitude(largest, elements[e]);
    }
    const SharedScale scale = block_scale(largest, format, scales.factor);
    for (std::size_t e = first; e < end; e += call.layout.inner) {
      const double x =
          round_in_block(elements[e], scale, format, rounding, call.site.random.bits(e));
      elements[e] = call.to.precision().wide() ? x : static_cast<float>(x);
    }
  }
  upload(elements, scales.exponent, call.to);
}

void Backend::gemm_batch(const GemmCall& call) {
  const auto matrix = [](const Tensor& stack, std::size_t i) {
    return stack.slice(i, 1).reshaped({stack.shape()[1], stack.shape()[2]});
  };
  for (std::size_t i = 0; i < call.out.shape()[0]; ++i) {
    gemm({matrix(call.a, i), matrix(call.b, i), call.transposes, matrix(call.out, i), call.m,
          call.n, call.k, call.plan, call.random.fork(i)});
  }
}

std::unique_ptr<Backend> make_backend(Device device, int threads) {
  return device == Device::cuda ? make_cuda_backend() : make_cpu_backend(threads);
}

}  // namespace halp
