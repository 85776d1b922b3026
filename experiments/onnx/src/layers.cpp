// Convolution, pooling, the norms and dropout.
#include <algorithm>
#include <numeric>

#include "call.hpp"
#include "exporters.hpp"

namespace halp::onnx {
namespace {

using graph::Window;

/// The axes from `begin` up to `end`.
Dims axes_from(std::size_t begin, std::size_t end) {
  Dims axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

std::vector<Window> windows_of(Call& c, const Dims& kernel = {}) {
  const std::size_t sides = sides_of(c[0]);
  const Dims sizes = c.sizes("kernel_shape", sides, kernel);
  const Dims strides = c.sizes("strides", sides, Dims(sides, 1));
  const Dims dilations = c.sizes("dilations", sides, Dims(sides, 1));
  const Dims pads = c.sizes("pads", 2 * sides, Dims(2 * sides));
  const std::string rule = c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const bool ceil = c.flag("ceil_mode") && rule == "NOTSET";
  std::vector<Window> windows;
  for (std::size_t i = 0; i < sides; ++i) {
    Window& w = windows.emplace_back(
        Window{sizes[i], strides[i], pads[i], pads[sides + i], dilations[i], ceil});
    if (!rule.starts_with("SAME") || w.stride == 0) continue;
    // As much as gives one window for each stride that starts within the image.
    const std::size_t pixels = c[0].dims()[2 + i];
    const std::size_t reach = (pixels - 1) / w.stride * w.stride + (w.size - 1) * w.dilation + 1;
    const std::size_t padding = std::max(reach, pixels) - pixels;
    w.before = (padding + (rule == "SAME_LOWER" ? 1 : 0)) / 2;
    w.after = padding - w.before;
  }
  return windows;
}

Outputs conv(Call& c) {
  // From [outputs, channels, taps...] to [taps..., channels, outputs].
  Dims order = axes_from(2, 2 + sides_of(c[1]));
  order.insert(order.end(), {1, 0});
  const auto windows = windows_of(c, {c[1].dims().begin() + 2, c[1].dims().end()});
  return channels_second(convolve(channels_last(c[0]), permute(c[1], order), windows,
                                  dims_of({c.integer("group", 1)})[0], c.has(2) ? c[2] : Node()));
}

Outputs max_pool(Call& c) {
  c.attribute("storage_order");  // It concerns only the second output.
  return channels_second(max_pool(channels_last(c[0]), windows_of(c)));
}

Outputs average_pool(Call& c) {
  std::vector<Window> windows = windows_of(c);
  const bool counts_padding = c.flag("count_include_pad");
  // What the last window overhangs is padding to ONNX, but not to PyTorch, whatever it exports.
  for (std::size_t i = 0; i < windows.size() && module_of(c.node).empty(); ++i) {
    Window& w = windows[i];
    const std::size_t room =
        w.before + c[0].dims()[2 + i] + w.after - (w.size - 1) * w.dilation - 1;
    if (w.ceil && w.stride > 0) w.after += (w.stride - room % w.stride) % w.stride;
  }
  return channels_second(average_pool(channels_last(c[0]), windows, counts_padding));
}

Outputs global_average_pool(Call& c) { return mean(c[0], axes_from(2, 2 + sides_of(c[0]))); }

Outputs global_max_pool(Call& c) {
  std::vector<Window> whole(sides_of(c[0]));
  for (std::size_t i = 0; i < whole.size(); ++i)
    whole[i].size = whole[i].stride = c[0].dims()[2 + i];
  return channels_second(max_pool(channels_last(c[0]), whole));
}

/// Input i, which must have a number for each channel.
Node per_channel(const Call& c, std::size_t i) {
  if (c[i].dims() != Dims{c[0].dims()[position(1, c[0].rank())]}) {
    refuse("input {} must have one number for each channel", i + 1);
  }
  return c[i];
}

Outputs batch_norm(Call& c) {
  const double epsilon = c.number("epsilon", 1e-5);
  const double momentum = c.number("momentum", 0.9);
  if (!c.flag("spatial", true)) refuse("spatial=0 is not supported");
  // PyTorch writes training_mode=0 whatever the module's mode, but records its own operator.
  const bool recorded = comes_from(c.node, "aten._native_batch_norm_legit_functional");
  const bool training =
      c.flag("training_mode") || recorded || (c.opset < 14 && c.node.outputs.size() > 1);
  const Node x = channels_last(c[0]);
  const Node old_mean = per_channel(c, 3);
  const Node old_variance = per_channel(c, 4);
  const auto finish = [&](const Node& normalized) {
    return channels_second(normalized * per_channel(c, 1) + per_channel(c, 2));
  };
  const auto normalize = [&](const Node& average, const Node& variance) {
    return finish((x - average) * (1 / sqrt(variance + epsilon)));
  };
  const graph::Weight* means = c.term(3).weight;
  const graph::Weight* variances = c.term(4).weight;
  if (!training) {
    c.context.fixed_norms += means != nullptr ? 1 : 0;
    return normalize(old_mean, old_variance);
  }
  if (means != nullptr && variances != nullptr) {
    return finish(graph::batch_norm(x, epsilon, {{*means, *variances, 1 - momentum}}));
  }
  if (recorded) {
    refuse(
        "its running statistics are not simply buffers. halp cannot track those of an instance "
        "norm, or of a batch norm that is called twice");
  }
  // The statistics are no buffers, so their new values are merely outputs.
  const Dims axes = axes_from(0, x.rank() - 1);
  const Node average = reshape(mean(x, axes), old_mean.dims());
  const Node variance = reshape(mean(pow(x - average, 2), axes), old_mean.dims());
  return Nodes{normalize(average, variance), momentum * old_mean + (1 - momentum) * average,
               momentum * old_variance + (1 - momentum) * variance};
}

Node group_norm(Call& c, std::size_t groups) {
  const Node& x = c[0];
  c.attribute("stash_type");
  if (x.size() == 0 || groups == 0 || x.dims()[position(1, x.rank())] % groups != 0) {
    refuse("{} groups do not fit shape {}", groups, graph::text_of(x.dims()));
  }
  const Node rows = reshape(x, {x.dims()[0], groups, span_of(x.dims(), 1) / groups});
  const Node y = reshape(layer_norm(rows, c.number("epsilon", 1e-5)), x.dims());
  const auto spread = [&](std::size_t i) {
    Dims dims(x.rank() - 1, 1);
    dims[0] = x.dims()[1];
    return reshape(per_channel(c, i), dims);
  };
  return y * spread(1) + spread(2);
}

/// The first input as rows, each of all the axes from the attribute's on.
Node rows_of(Call& c) {
  c.attribute("stash_type");
  const std::size_t axis = c.axis(-1);
  Dims dims = c[0].dims();
  dims[axis] = span_of(dims, axis);
  dims.resize(axis + 1);
  return reshape(c[0], dims);
}

Outputs layer_norm(Call& c) {
  const double epsilon = c.number("epsilon", 1e-5);
  const Node rows = rows_of(c);
  const Node scaled = reshape(layer_norm(rows, epsilon), c[0].dims()) * c[1];
  const Node y = c.has(2) ? scaled + c[2] : scaled;
  if (c.only_first) return y;
  const Dims axes = axes_from(rows.rank() - 1, c[0].rank());
  const Node average = mean(c[0], axes);
  return Nodes{y, average, 1 / sqrt(mean(pow(c[0] - average, 2), axes) + epsilon)};
}

Outputs rms_norm(Call& c) {
  return reshape(rms_norm(rows_of(c), c.number("epsilon", 1e-5)), c[0].dims()) * c[1];
}

Outputs dropout(Call& c) {
  c.attribute("seed");  // The run's seed picks the masks.
  const double ratio = c.has(1) ? c.known_number(1) : c.number("ratio", 0.5);
  // In attention, PyTorch writes this node only for training, and yet leaves training_mode out.
  const bool training = c.has(2) ? c.known_number(2) != 0 : is_in_attention(c.node);
  c.context.idle_dropouts += !training && ratio != 0 ? 1 : 0;
  if (training && ratio != 0 && c.context.graph.training()) {
    return c.context.keeps_all ? c[0] / (1 - ratio) : dropout(c[0], ratio);
  }
  if (c.only_first) return c[0];
  return Nodes{c[0], c.filled(c[0].dims(), 1)};
}

}  // namespace

Operators layer_operators() {
  return {
      {"Conv", conv, 1},
      {"MaxPool", max_pool},
      {"AveragePool", average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalMaxPool", global_max_pool},
      {"BatchNormalization", batch_norm, 1},
      {"InstanceNormalization",
       [](Call& c) -> Outputs { return group_norm(c, per_channel(c, 1).size()); }, 1},
      {"GroupNormalization",
       [](Call& c) -> Outputs { return group_norm(c, dims_of({c.integer("num_groups")})[0]); }, 1},
      {"LayerNormalization", layer_norm, 1},
      {"RMSNormalization", rms_norm, 1},
      {"Dropout", dropout}};
}

}  // namespace halp::onnx
