#include "halp/numerics/convolution.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp {

Shape Convolution::result() const {
  if (images.rank() != 4 || kernel == 0 || stride == 0 || images[1] + 2 * padding < kernel ||
      images[2] + 2 * padding < kernel) {
    throw InputError(
        fmt::format("a window of {0} x {0}, with stride {1} and padding {2}, does not "
                    "fit images of shape {3}",
                    kernel, stride, padding, images.text()));
  }
  const auto places = [this](std::size_t side) {
    return (side + 2 * padding - kernel) / stride + 1;
  };
  return {images[0], places(images[1]), places(images[2]), outputs};
}

Shape product_shape(const Shape& a, const Shape& b, const Convolution& convolution,
                    ConvolutionProduct product) {
  const Shape y = convolution.result();
  const Shape& x = convolution.images;
  const Shape w = convolution.weights();
  const Shape& wanted_a = product == ConvolutionProduct::input_gradient ? y : x;
  const Shape& wanted_b = product == ConvolutionProduct::weight_gradient ? y : w;
  if (a != wanted_a || b != wanted_b) {
    throw InputError(fmt::format("a convolution that takes {} and {} was given {} and {}",
                                 wanted_a.text(), wanted_b.text(), a.text(), b.text()));
  }
  if (product == ConvolutionProduct::output) return y;
  return product == ConvolutionProduct::input_gradient ? x : w;
}

}  // namespace halp
