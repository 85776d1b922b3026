#include "weights.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "exporters.hpp"

namespace halp::onnx {
namespace {

/// How the nodes read a tensor.
struct Use {
  std::string layer;          // That of the first.
  bool as_weight = false;     // Where an operator takes its weights.
  bool as_statistic = false;  // As the running mean or variance of a batch norm.
};

/// The tensors of real numbers that the nodes read, in the order in which they first do.
std::vector<std::pair<std::string, Use>> find_uses(const File& file, const Lowering& lowering) {
  std::vector<std::pair<std::string, Use>> uses;
  std::map<std::string, std::size_t> places;
  for (const auto& [node, op, layer] : lowering.steps()) {
    for (std::size_t i = 0; i < std::min(node->inputs.size(), op->first_setting); ++i) {
      const auto found = file.initializers.find(node->inputs[i]);
      if (found == file.initializers.end() || found->second.numbers.empty() ||
          !is_real(found->second.type)) {
        continue;
      }
      const auto [place, is_new] = places.emplace(found->first, uses.size());
      if (is_new) uses.emplace_back(found->first, Use{layer});
      Use& use = uses[place->second].second;
      use.as_weight |= i >= op->first_weight;
      use.as_statistic |= op->name == "BatchNormalization" && i >= 3;
    }
  }
  return uses;
}

/// Whether it hides scores from a softmax: by adding "minus infinity", or as a matrix of 0 and 1.
bool is_mask(const Array& array) {
  const auto ones = std::ranges::count(array.numbers, 1);
  const auto zeros = std::ranges::count(array.numbers, 0);
  return std::ranges::min(array.numbers) <= -1e4 ||
         (array.dims.size() >= 2 && ones > 0 && zeros > 0 &&
          std::cmp_equal(ones + zeros, array.numbers.size()));
}

}  // namespace

Weights find_weights(const File& file, const Lowering& lowering,
                     std::span<const std::string> frozen) {
  Weights weights;
  std::set<std::string> names;
  std::vector unmatched(frozen.begin(), frozen.end());
  const bool marked = marks_parameters(file);
  for (const auto& entry : find_uses(file, lowering)) {
    const std::string& tensor = entry.first;
    const Use& use = entry.second;
    const Array& array = file.initializers.at(tensor);
    const Mark mark = mark_of(file, tensor);
    const bool evident =
        marked ? mark == Mark::parameter || mark == Mark::frozen_parameter : use.as_weight;
    const bool constant = marked || array.dims.empty() || is_mask(array) ||
                          (array.numbers.size() == 1 && !tensor.ends_with("bias"));
    if (!evident && !use.as_statistic && constant) continue;
    if (!std::ranges::all_of(array.numbers, [](double x) { return std::isfinite(x); })) {
      refuse("its weight {} holds a NaN or an infinity", shown(tensor));
    }
    // With its layer in front, a name that no module gave is covered by an override of that layer.
    std::string name = plain_name(tensor);
    if (!marked && !name_covers(use.layer, name)) name.insert(0, use.layer + '.');
    while (!names.insert(name).second) name += fmt::format("_{}", names.size());
    const auto covers = [&](const std::string& prefix) {
      return name_covers(prefix, name) || name_covers(prefix, tensor);
    };
    const bool trained =
        !use.as_statistic && mark != Mark::frozen_parameter && std::ranges::none_of(frozen, covers);
    std::erase_if(unmatched, covers);
    if (trained && !evident && !tensor.ends_with("weight") && !tensor.ends_with("bias")) {
      weights.doubtful.push_back(name);
    }
    if (trained && is_folded(tensor)) weights.folded.push_back(name);
    weights.by_tensor[tensor] =
        graph::add_weight(weights.parameters, name, array.dims, array.numbers, trained,
                          {is_printable(tensor) ? tensor : name});
  }
  if (!unmatched.empty()) {
    refuse("it has no weight {} to freeze. Its weights are {}", shown(unmatched[0]),
           fmt::join(names, ", "));
  }
  return weights;
}

std::vector<std::string> layer_names(const Lowering& lowering, const Weights& weights) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const Lowering::Step& step : lowering.steps()) {
    if (seen.insert(step.layer).second) names.push_back(step.layer);
  }
  std::vector<std::string> weighted;
  for (const Lowering::Step& step : lowering.steps()) {
    for (const std::string& input : step.node->inputs) {
      const auto found = weights.by_tensor.find(input);
      if (found == weights.by_tensor.end()) continue;
      const std::string& name = found->second.name;
      if (!name_covers(step.layer, name) && seen.insert(name).second) names.push_back(name);
      weighted.push_back(step.layer);
    }
  }
  if (weighted.empty()) return names;
  std::erase(names, weighted.front());
  std::erase(names, weighted.back());
  names.insert(names.begin(), weighted.front());
  if (names.back() != weighted.back()) names.push_back(weighted.back());
  return names;
}

}  // namespace halp::onnx
