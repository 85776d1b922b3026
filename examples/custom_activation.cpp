// A new activation and a new model, trained with HALP in 8 bits. There is no delta code here: the
// bit-centred form follows from the two ordinary functions below.
#include <fmt/format.h>

#include "halp/experiments/dataset.hpp"
#include "halp/nn/activation.hpp"
#include "halp/nn/linear.hpp"
#include "halp/solvers/train.hpp"

int main() try {
  using namespace halp;

  // softplus(x) = log(1 + e^x), and the gradient that it passes back.
  const ActivationFunction softplus{Kernel([](auto x) { return log1p(exp(x)); }),
                                    Kernel([](auto x, auto dy) { return dy * sigmoid(x); })};

  Engine engine(make_cpu_backend());
  const Dataset data = load_dataset(engine, {.name = "synthetic", .classes = 3});

  Parameters parameters(/*seed=*/1);
  Sequential network;
  network.add<Linear>("hidden", parameters, data.example, 4);
  network.add<Activation>("softplus", softplus);
  network.add<Linear>("output", parameters, Shape{4}, data.outputs);
  Model model(std::move(parameters), std::move(network), std::make_unique<CrossEntropy>());

  const Precision e4m3{formats::e4m3, Rounding::stoc, Scaling::tensor};
  const Summary summary = train({engine, model, data.train, data.test},
                                {.solver = "halp",
                                 .precision = PrecisionPolicy::uniform(e4m3, formats::fp64),
                                 .epochs = 300,
                                 .learning_rate = 0.5,
                                 .weight_decay = 0.03,
                                 .full_gradient_norm = true});
  if (summary.outcome != Outcome::finished) return 1;

  const EpochEvent& last = summary.last_epoch.value();
  fmt::print("test accuracy {:.1f}%, gradient norm {:.1e}\n", 100 * last.test_accuracy.value(),
             last.full_grad_norm.value());
  return last.full_grad_norm < 1e-12 ? 0 : 1;  // Far below what even fp32 could reach.
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
