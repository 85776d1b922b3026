#include "lowering.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "exporters.hpp"
#include "halp/emu/names.hpp"

namespace halp::onnx {
namespace {

const std::map<std::string_view, Operator>& operators() {
  return made_once([] {
    std::map<std::string_view, Operator> all;
    for (const auto table :
         {elementwise_operators, shape_operators, move_operators, reduction_operators,
          layer_operators, resampling_operators, recurrent_operators}) {
      for (const Operator& row : table()) all.emplace(row.name, row);
    }
    return all;
  });
}

std::string label_of(const FileNode& node) {
  return shown(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
}

void require_supported(std::span<const Lowering::Step> steps) {
  std::map<std::string, std::vector<std::string>> nodes;
  for (const Lowering::Step& step : steps) {
    if (step.op != nullptr) continue;
    const std::string module = module_of(*step.node);
    nodes[step.node->op].push_back(label_of(*step.node) + (module.empty() ? "" : " in " + module));
  }
  if (nodes.empty()) return;
  std::string list;
  for (const auto& [op, labels] : nodes) {
    list += fmt::format("\n  {}: {}", shown(op), fmt::join(labels, ", "));
  }
  refuse("halp does not support these operators, which are listed with their nodes:{}", list);
}

/// Constants of an integer type are cut to whole numbers, and wrap around, as integers do.
Node fit(const Call& call, const Node& y) {
  const Coding coding = coding_of(call.type);
  if (coding.real || !y.is_constant()) return y;
  const double range = std::ldexp(1, static_cast<int>(8 * coding.bytes));
  const double least = coding.is_signed ? -range / 2 : 0;
  const auto wrap = [&](double x) {
    x = std::trunc(x);
    return coding.bytes == 8 ? x : x - range * std::floor((x - least) / range);
  };
  if (std::ranges::all_of(y.numbers(), [&](double x) { return wrap(x) == x; })) return y;
  return call.tabulate(y.dims(), [&](std::size_t i) { return wrap(y.numbers()[i]); });
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  const auto found = operators().find(name);
  return found == operators().end() ? nullptr : &found->second;
}

std::vector<std::string_view> operator_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, row] : operators()) names.push_back(name);
  return names;
}

File with_pools_first(File file) {
  std::multiset<std::string> uses(file.outputs.begin(), file.outputs.end());
  for (const FileNode& node : file.nodes) uses.insert(node.inputs.begin(), node.inputs.end());
  std::map<std::string, FileNode*> relus;  // By their outputs.
  for (FileNode& node : file.nodes) {
    if (node.inputs.size() != 1 || node.outputs.empty()) continue;
    if (node.op == "Relu" && uses.count(node.outputs[0]) == 1) relus[node.outputs[0]] = &node;
    const auto found = relus.find(node.inputs[0]);
    if (node.op != "MaxPool" || found == relus.end()) continue;
    FileNode& relu = *found->second;
    std::swap(relu.inputs[0], node.inputs[0]);
    std::swap(relu.outputs[0], node.outputs[0]);
    std::swap(relu, node);
  }
  return file;
}

Lowering::Lowering(const File& file, std::string output)
    : file_(file), output_(std::move(output)), needed_{output_} {
  for (std::size_t i = file.nodes.size(); i-- > 0;) {
    const FileNode& node = file.nodes[i];
    const auto is_needed = [this](const std::string& name) { return needs(name); };
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    needed_.insert(node.inputs.begin(), node.inputs.end());
    steps_.push_back({&node, find_operator(node.op), module_of(node)});
  }
  std::ranges::reverse(steps_);
  require_supported(steps_);

  // Among named modules, a node that an optimiser has added joins the one before it. In a file
  // with none, each node is a layer.
  const bool has_modules = !std::ranges::all_of(steps_, &std::string::empty, &Step::layer);
  std::string last = "model";
  std::map<std::string, std::size_t> counts;
  for (Step& step : steps_) {
    const FileNode& node = *step.node;
    if (!has_modules) {
      step.layer = node.name.empty() ? lower_case(node.op) + std::to_string(++counts[node.op])
                                     : plain_name(node.name);
    }
    last = step.layer = step.layer.empty() ? last : step.layer;
  }
}

std::string_view Lowering::last_operator() const {
  const auto last = std::find_if(steps_.rbegin(), steps_.rend(),
                                 [](const Step& step) { return step.op->name != "Identity"; });
  return last == steps_.rend() ? "" : last->op->name;
}

Term Lowering::lower(Context& context) const {
  for (const Step& step : steps_) {
    try {
      lower(context, step);
    } catch (const InputError& error) {
      refuse("at its {} node {}, {}", step.op->name, label_of(*step.node), error.what());
    }
  }
  return find(context, output_);
}

Term Lowering::find(Context& context, const std::string& name) const {
  if (const auto found = context.terms.find(name); found != context.terms.end()) {
    return found->second;
  }
  const auto found = file_.initializers.find(name);
  if (found == file_.initializers.end()) refuse("nothing before makes the value {}", shown(name));
  const auto& [type, dims, numbers] = found->second;
  coding_of(type);
  return context.terms[name] = {context.graph.constant(dims, numbers), type};
}

void Lowering::lower(Context& context, const Step& step) const {
  const FileNode& node = *step.node;
  std::vector<Term> inputs;
  inputs.reserve(node.inputs.size());
  for (const std::string& name : node.inputs) {
    inputs.push_back(name.empty() ? Term() : find(context, name));
  }
  context.graph.enter(step.layer);
  Call call(context, node, file_.opset, std::move(inputs));
  const auto is_needed = [this](const std::string& name) { return needs(name); };
  call.only_first = std::none_of(node.outputs.begin() + 1, node.outputs.end(), is_needed);
  const Nodes outputs = step.op->lower(call).nodes;
  call.require_all_read();
  if (call.makes_sequence) {
    context.terms[node.outputs[0]] = {.type = call.type, .sequence = outputs};
    return;
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!needs(node.outputs[i])) continue;
    if (i >= outputs.size()) refuse("output {} is not supported", i + 1);
    if (outputs[i].rank() > most_axes) refuse("a value has over {} axes", most_axes);
    context.graph.require_room(outputs[i].dims());
    context.terms[node.outputs[i]] = {fit(call, outputs[i]), call.type};
  }
}

}  // namespace halp::onnx
