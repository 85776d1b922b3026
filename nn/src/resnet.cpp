// ResNet-18, in its form for images of about 32 pixels a side.
#include <fmt/format.h>

#include "architectures.hpp"
#include "halp/nn/activation.hpp"
#include "halp/nn/batch_norm.hpp"
#include "halp/nn/branches.hpp"
#include "halp/nn/conv2d.hpp"
#include "halp/nn/frozen.hpp"
#include "halp/nn/linear.hpp"
#include "halp/nn/pooling.hpp"

namespace halp {
namespace {

constexpr std::size_t features = 512;

class TrunkBuilder {
 public:
  TrunkBuilder(Parameters& parameters, bool paper) : parameters_(parameters), paper_(paper) {}

  Sequential build(std::size_t channels) {
    Sequential trunk;
    add_normalized(trunk, "conv1", "bn1", {channels, 64, 3});
    trunk.add<Activation>("relu", activations::relu());
    channels = 64;
    for (std::size_t stage = 1, width = 64; width <= features; ++stage, width *= 2) {
      add_block(trunk, fmt::format("layer{}.0.", stage), channels, width, stage == 1 ? 1 : 2);
      add_block(trunk, fmt::format("layer{}.1.", stage), width, width, 1);
      channels = width;
    }
    trunk.add<AveragePool>("pool", 4);
    return trunk;
  }

 private:
  void add_normalized(Sequential& to, const std::string& conv, const std::string& norm,
                      Conv2dOptions options) {
    options.padding = options.kernel / 2;
    options.bias = false;
    to.add<Conv2d>(conv, parameters_, options);
    to.add<BatchNorm>(norm, parameters_, options.outputs, paper_);
  }

  void add_block(Sequential& to, const std::string& name, std::size_t channels, std::size_t width,
                 std::size_t stride) {
    Sequential body;
    add_normalized(body, name + "conv1", name + "bn1", {channels, width, 3, stride});
    body.add<Activation>(name + "relu1", activations::relu());
    add_normalized(body, name + "conv2", name + "bn2", {width, width, 3});
    Sequential shortcut;
    if (stride != 1 || channels != width) {
      add_normalized(shortcut, name + "shortcut.0", name + "shortcut.1",
                     {channels, width, 1, stride});
    }
    to.add<Residual>(name + "add", std::move(body), std::move(shortcut));
    to.add<Activation>(name + "relu2", activations::relu());
  }

  Parameters& parameters_;
  bool paper_;
};

}  // namespace

Model make_resnet(const ModelOptions& options) {
  // Three halvings must leave exactly one window of the last pooling.
  require_images("resnet", options.example, 25, 32);
  Parameters parameters(options.seed);
  parameters.freeze(options.fine_tune.has_value());
  Sequential trunk = TrunkBuilder(parameters, options.paper).build(options.example[2]);
  parameters.freeze(false);

  Sequential network;
  if (options.fine_tune) {
    network.add<Frozen>("trunk", std::move(trunk), parameters.buffers(), features,
                        *options.fine_tune);
  } else {
    network.add<Sequential>(std::move(trunk));
  }
  network.add<Linear>("linear", parameters, Shape{features}, options.outputs);
  return {std::move(parameters), std::move(network), std::make_unique<CrossEntropy>()};
}

}  // namespace halp
