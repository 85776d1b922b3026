#include "exporters.hpp"

#include <algorithm>
#include <charconv>

#include "support/text.hpp"

namespace halp::onnx {
namespace {

std::string_view entry(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? std::string_view() : found->second;
}

/// It has a line for each parameter, such as "p_fc_weight: PARAMETER target='fc.weight'".
std::string_view signature_of(const File& file) {
  return entry(file.metadata, "pkg.torch.export.ExportedProgram.graph_signature");
}

/// The result's name and the arguments', from "%mul : ... (args = (%linear, %p_gain), ...".
std::vector<std::string> names_in_call(const FileNode& node) {
  std::vector<std::string> names = split(entry(node.metadata, "pkg.torch.onnx.fx_node"), '%');
  for (std::string& name : names) name = name.substr(0, name.find_first_of(",)] "));
  std::erase(names, "");
  return names;
}

}  // namespace

std::string module_of(const FileNode& node) {
  // With dynamo=True: ['', 'layer1', 'layer1.0', 'conv2d'], of which the last is the operator.
  if (const auto scopes = split(entry(node.metadata, "pkg.torch.onnx.name_scopes"), '\'');
      scopes.size() >= 3) {
    const std::string module = scopes.size() >= 5 ? scopes[scopes.size() - 4] : "";
    return module.empty() ? "model" : plain_name(module);
  }
  // With dynamo=False: /layer1/layer1.0/conv2/Conv. An item of a list repeats the list's name.
  if (!node.name.starts_with('/')) return "";
  const std::vector<std::string> parts = split(node.name, '/');
  std::string module;
  for (std::size_t i = 1; i + 1 < parts.size(); ++i) {
    if (i + 2 < parts.size() && parts[i + 1].starts_with(parts[i] + '.')) continue;
    module += (module.empty() ? "" : ".") + parts[i];
  }
  return module.empty() ? "model" : plain_name(module);
}

// The entry is like ": Net/bn: BatchNorm2d/relu: aten.relu.default".
bool comes_from(const FileNode& node, std::string_view op) {
  const std::string_view path = entry(node.metadata, "namespace");
  return path.substr(path.rfind(' ') + 1).starts_with(std::string(op) + '.');
}

// The entry is like "... (args = (%p_weight, %ids, 0), kwargs = {})".
std::optional<std::int64_t> padding_index(const FileNode& node) {
  const std::string_view call = entry(node.metadata, "pkg.torch.onnx.fx_node");
  const std::size_t start = call.find("(args = (");
  if (!comes_from(node, "aten.embedding") || start == std::string_view::npos) return std::nullopt;
  const std::vector<std::string> arguments = split(call.substr(start), ' ');
  std::int64_t index = -1;
  if (arguments.size() > 4) {
    std::from_chars(arguments[4].data(), arguments[4].data() + arguments[4].size(), index);
  }
  return index < 0 ? std::nullopt : std::optional(index);
}

Mark mark_of(const File& file, const std::string& tensor) {
  const auto found = file.value_metadata.find(tensor);
  if (found == file.value_metadata.end()) return Mark::none;
  const auto kind = entry(found->second, "pkg.torch.export.graph_signature.InputSpec.kind");
  if (kind != "PARAMETER") return kind.empty() ? Mark::none : Mark::other;
  // The exporter does not record this. halp.train() adds it.
  const bool frozen = entry(found->second, "halp.requires_grad") == "False";
  return frozen ? Mark::frozen_parameter : Mark::parameter;
}

bool marks_parameters(const File& file) { return !signature_of(file).empty(); }

std::set<std::string> lost_parameters(const File& file) {
  std::map<std::string, std::string, std::less<>> missing;  // By their names in the nodes' calls.
  for (const std::string& line : split(signature_of(file), '\n')) {
    const std::vector<std::string> parts = split(line, '\'');
    if (parts.size() == 3 && parts[0].ends_with(": PARAMETER target=") &&
        (!file.initializers.contains(parts[1]) || mark_of(file, parts[1]) == Mark::none)) {
      missing[line.substr(0, line.find(':'))] = shown(parts[1]);
    }
  }
  // An unused or tied parameter is missing too. A lost one is still named in a call, or else has
  // become a tensor with no mark.
  std::set<std::string> lost;
  for (const FileNode& node : file.nodes) {
    for (const std::string& name : names_in_call(node)) {
      const auto found = missing.find(name);
      if (found != missing.end()) lost.insert(found->second);
    }
  }
  const auto is_unmarked = [&](const auto& tensor) {
    const auto& [name, array] = tensor;
    return array.numbers.size() > 1 && is_real(array.type) && mark_of(file, name) == Mark::none;
  };
  if (lost.empty() && std::ranges::any_of(file.initializers, is_unmarked)) {
    for (const auto& [placeholder, name] : missing) lost.insert(name);
  }
  return lost;
}

bool lost_detach(const File& file) {
  std::set<std::string> made, used;
  for (const FileNode& node : file.nodes) {
    const std::vector<std::string> names = names_in_call(node);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i].starts_with("detach")) (i == 0 ? made : used).insert(names[i]);
    }
  }
  return !std::ranges::includes(made, used);
}

File with_copies_apart(File file, std::size_t most_numbers) {
  std::size_t numbers = 0;
  std::erase_if(file.nodes, [&](const FileNode& node) {
    if (node.op != "Identity" || !node.name.starts_with("Identity_") || node.inputs.size() != 1 ||
        node.outputs.size() != 1 || !file.initializers.contains(node.inputs[0])) {
      return false;
    }
    const Array& original = file.initializers[node.inputs[0]];
    numbers += original.numbers.size();
    if (numbers > most_numbers) refuse("it is too large for the memory");
    return file.initializers.emplace(node.outputs[0], original).second;
  });
  return file;
}

bool is_printable(std::string_view name) {
  return fmt::format("{:?}", name).size() == name.size() + 2;
}

std::string plain_name(std::string_view name) {
  const bool printable = is_printable(name);
  std::string plain(name);
  std::ranges::replace(plain, '/', '.');
  for (char& c : plain) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == ':' || c == ',' || c == '=' || (!printable && (byte < ' ' || byte > '~'))) c = '_';
  }
  plain.erase(0, plain.find_first_not_of('.'));
  return plain.empty() ? "_" : plain;
}

}  // namespace halp::onnx
