#include "halp/nn/conv2d.hpp"

#include "kernels.hpp"

namespace halp {

Conv2d::Conv2d(const std::string& name, Parameters& parameters, const Conv2dOptions& options)
    : Layer(name),
      convolution_{{}, options.outputs, options.kernel, options.stride, options.padding} {
  const auto [channels, outputs, kernel, stride, padding, bias] = options;
  const std::size_t fan_in = kernel * kernel * channels;
  const Layout layout{.dims = {outputs, channels, kernel, kernel},
                      .view = {kernel, kernel, channels, outputs},
                      .axes = {3, 2, 0, 1}};
  const auto drawn = parameters.fan_in_uniform(outputs * fan_in, fan_in);
  weight_ = parameters.add(name + ".weight", {kernel, kernel, channels, outputs},
                           layout.from_pytorch(drawn), layout);
  if (bias) {
    bias_ = parameters.add(name + ".bias", {outputs}, parameters.fan_in_uniform(outputs, fan_in));
  }
}

Value Conv2d::output(Pass& pass, const Value& x) {
  x_ = x;
  convolution_.images = x.shape();
  return pass.convolve(x, pass.parameter(weight_), convolution_, ConvolutionProduct::output,
                       bias_ ? pass.parameter(*bias_) : Value());
}

Value Conv2d::input_gradient(Pass& pass, const Value& dy) {
  const Value x = std::exchange(x_, {});
  pass.add_gradient(weight_,
                    pass.convolve(x, dy, convolution_, ConvolutionProduct::weight_gradient));
  if (bias_) pass.add_gradient(*bias_, pass.map(kernels::sum_rows(), {dy}));
  if (!x.moves()) return {};
  return pass.convolve(dy, pass.parameter(weight_), convolution_,
                       ConvolutionProduct::input_gradient);
}

}  // namespace halp
