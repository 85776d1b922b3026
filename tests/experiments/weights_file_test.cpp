// The weights of graphs, which no built-in model has: of any rank, and under several keys.
#include "halp/experiments/weights_file.hpp"

#include <numeric>

#include "halp/nn/graph.hpp"
#include "scratch.hpp"

namespace halp::test {
namespace {

TEST(WeightsFile, AGraphsWeightKeepsItsDimensionsUnderEachOfItsKeys) {
  const graph::Dims dims{2, 1, 3, 2, 2};
  std::vector<double> values(24);
  std::iota(values.begin(), values.end(), 0);
  Parameters parameters(/*seed=*/1);
  parameters.add_key(graph::add_weight(parameters, "a", dims, values).slot, "b");
  const Model model(std::move(parameters), {}, std::make_unique<SquaredLoss>());
  const SavedTensors weights{{"a", {model.parameters()[0].shape, values}}};

  const Scratch scratch;
  SafetensorsFile saved(
      scratch.write("saved", weights_file_bytes(model, weights, {.run = R"({"model": "mine"})"})));
  for (const char* key : {"a", "b"}) {
    EXPECT_EQ(saved.tensors().at(key).dims, dims);
    EXPECT_EQ(saved.values(key), values);
  }

  const auto read = [&](const std::map<std::string, HostArray>& arrays) {
    return WeightsFile(scratch.write("given", to_safetensors(arrays, {}))).read(model);
  };
  EXPECT_EQ(read({{"b", {dims, values}}}), weights);
  EXPECT_THAT(
      [&] {
        read({{"a", {dims, std::vector(24, 1.0)}}, {"b", {dims, values}}});
      },
      fails_with("ties together"));
}

}  // namespace
}  // namespace halp::test
