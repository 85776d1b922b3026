// What PyTorch's exporters record about a model, beyond what ONNX can say.
#pragma once

#include <set>

#include "file.hpp"

namespace halp::onnx {

/// The module that made a node, such as "layer1.0.conv2", or "model" for the outermost. Empty if
/// the file does not say.
std::string module_of(const FileNode& node);
/// Whether a node is part of this operator of PyTorch's, such as "aten.detach".
bool comes_from(const FileNode& node, std::string_view op);
inline bool is_in_attention(const FileNode& node) {
  return comes_from(node, "aten.scaled_dot_product_attention");
}
/// The row of an `nn.Embedding` that gets no gradient.
std::optional<std::int64_t> padding_index(const FileNode& node);

/// What a tensor was in the module.
enum class Mark : std::uint8_t { none, parameter, frozen_parameter, other };
Mark mark_of(const File& file, const std::string& tensor);
/// Whether the file marks its parameters, as one from `dynamo=True` does.
bool marks_parameters(const File& file);
/// The parameters that such a file no longer has, though its output depended on them. By default
/// the exporter merges equal ones, drops biases of zeros, and folds others into constants.
std::set<std::string> lost_parameters(const File& file);
/// Whether that optimiser has also removed a `detach()`, which to ONNX does nothing.
bool lost_detach(const File& file);
/// Whether, with `dynamo=False`, the exporter computed this tensor from the module's.
inline bool is_folded(std::string_view tensor) { return tensor.starts_with("onnx::"); }
/// With `dynamo=False`, tensors that start equal are stored once, and an Identity makes the others.
/// This makes them tensors again, or training would tie them.
File with_copies_apart(File file, std::size_t most_numbers);

/// Whether a name is valid UTF-8, with nothing that would need an escape.
bool is_printable(std::string_view name);
/// A name that `--layer` can take and a trace can hold.
std::string plain_name(std::string_view name);

}  // namespace halp::onnx
