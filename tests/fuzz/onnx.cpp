// The reader of ONNX files, as far as a graph that is ready to run.
#include <algorithm>

#include "halp/experiments/onnx_model.hpp"
#include "target.hpp"

namespace halp::fuzz {
namespace {

const Target onnx_file{
    "onnx", [](std::string_view bytes) {
      const OnnxModel file(bytes, "the model", std::size_t{1} << 14);
      graph::Dims example = file.example().value_or(graph::Dims{4});
      std::ranges::replace(example, 0, 4);
      const FittedModel fitted = file.fit({.example = example, .batch_sizes = {3, 2}});
      require(!fitted.model.parameters().empty(), "it can be trained");
    }};

}  // namespace
}  // namespace halp::fuzz
