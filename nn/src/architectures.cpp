// The small models.
#include "architectures.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "halp/nn/activation.hpp"
#include "halp/nn/conv2d.hpp"
#include "halp/nn/embedding.hpp"
#include "halp/nn/linear.hpp"
#include "halp/nn/lstm.hpp"
#include "halp/nn/pooling.hpp"

namespace halp {
namespace {

template <class LossType>
Model linear_model(const ModelOptions& options) {
  Parameters parameters(options.seed);
  Sequential network;
  network.add<Linear>("linear", parameters, options.example, options.outputs);
  return {std::move(parameters), std::move(network), std::make_unique<LossType>()};
}

/// Appends the layers fc1, fc2 and so on, with a ReLU between each two, and the loss.
Model with_dense_layers(Parameters parameters, Sequential network, Shape example,
                        std::span<const std::size_t> hidden, std::size_t outputs) {
  for (std::size_t i = 0; i < hidden.size(); ++i) {
    network.add<Linear>(fmt::format("fc{}", i + 1), parameters, example, hidden[i]);
    network.add<Activation>(fmt::format("fc{}.relu", i + 1), activations::relu());
    example = {hidden[i]};
  }
  network.add<Linear>(fmt::format("fc{}", hidden.size() + 1), parameters, example, outputs);
  return {std::move(parameters), std::move(network), std::make_unique<CrossEntropy>()};
}

}  // namespace

void require_images(std::string_view model, const Shape& example, std::size_t least,
                    std::size_t most) {
  if (example.rank() != 3 || std::min(example[0], example[1]) < least ||
      std::max(example[0], example[1]) > most) {
    throw InputError(
        fmt::format("the model does not fit the data: {} takes images of {} to {} "
                    "pixels a side, not examples of shape {}",
                    model, least, most, example.text()));
  }
}

Model make_logreg(const ModelOptions& options) { return linear_model<CrossEntropy>(options); }
Model make_linreg(const ModelOptions& options) { return linear_model<SquaredLoss>(options); }

Model make_mlp(const ModelOptions& options) {
  return with_dense_layers(Parameters(options.seed), {}, options.example, options.hidden,
                           options.outputs);
}

Model make_lenet(const ModelOptions& options) {
  require_images("lenet", options.example, 16, 256);
  Parameters parameters(options.seed);
  Sequential network;
  Shape image = options.example;
  for (const auto& [name, outputs] :
       {std::pair<std::string, std::size_t>{"conv1", 6}, {"conv2", 16}}) {
    network.add<Conv2d>(name, parameters, Conv2dOptions{image[2], outputs, 5});
    // ReLU and the maximum commute, and this way round ReLU has a quarter of the work.
    network.add<MaxPool>(name + ".pool", 2);
    network.add<Activation>(name + ".relu", activations::relu());
    image = {(image[0] - 4) / 2, (image[1] - 4) / 2, outputs};
  }
  constexpr std::array<std::size_t, 2> hidden{120, 84};
  return with_dense_layers(std::move(parameters), std::move(network), image, hidden,
                           options.outputs);
}

Model make_lstm_tagger(const ModelOptions& options) {
  constexpr std::size_t width = 32;
  constexpr std::size_t hidden = 64;
  if (options.vocabulary == 0) {
    throw InputError("the model does not fit the data: lstm takes words, and the data has none");
  }
  Parameters parameters(options.seed);
  Sequential network;
  network.add<Embedding>("embedding", parameters, options.vocabulary, width);
  network.add<Lstm>("lstm", parameters, width, hidden);
  network.add<Linear>("linear", parameters, Shape{hidden}, options.outputs);
  return {std::move(parameters), std::move(network), std::make_unique<CrossEntropy>()};
}

}  // namespace halp
