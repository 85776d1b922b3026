// Convolution and pooling. The back ends have kernels for the commonest geometries. Any other
// gathers its windows, and is then a product, a sum or one of those kernels.
#include <algorithm>

#include "graph/operation.hpp"

namespace halp::graph {
namespace {

/// Which pixel each tap of each window reads.
class Taps {
 public:
  static constexpr std::size_t padding = ~std::size_t{0};
  static constexpr std::size_t overhang = padding - 1;

  Taps(const Dims& images, std::vector<Window> windows)
      : images_(images), windows_(std::move(windows)) {
    if (images.size() != windows_.size() + 2 || size_of(images) == 0) {
      refuse("shape {} is not images with {} sides", text_of(images), windows_.size());
    }
    result = images;
    for (std::size_t side = 0; side < windows_.size(); ++side) {
      result[side + 1] = count_along(windows_[side], images[side + 1]);
      count *= windows_[side].size;
    }
    places = size_of(result, 1, result.size() - 1);
    pixels = size_of(images, 1, images.size() - 1);
  }

  /// The pixel within its image, or `padding`, or `overhang` beyond that.
  std::size_t pixel(std::size_t place, std::size_t tap) const {
    std::size_t index = 0;
    std::size_t outside = 0;
    for (std::size_t side = windows_.size(), step = 1; side-- > 0; step *= images_[side + 1]) {
      const Window& window = windows_[side];
      const std::size_t at =
          place % result[side + 1] * window.stride + tap % window.size * window.dilation;
      const std::size_t end = window.before + images_[side + 1];
      if (at >= end + window.after) return overhang;
      if (at < window.before || at >= end) outside = padding;
      index += (at - window.before) * step;
      place /= result[side + 1];
      tap /= window.size;
    }
    return index | outside;
  }
  /// The pixel among those of all images, or for any other tap the one after the last of them.
  std::size_t row(std::size_t window, std::size_t tap) const {
    const std::size_t at = pixel(window % places, tap);
    return at < pixels ? window / places * pixels + at : images_[0] * pixels;
  }
  /// Whether any tap may be no pixel.
  bool pads() const {
    return std::ranges::any_of(
        windows_, [](const Window& w) { return w.before > 0 || w.after > 0 || w.ceil; });
  }
  std::size_t windows() const { return images_[0] * places; }
  /// The dimensions of a table of all the taps of an image.
  Dims table() const {
    Dims dims(result.begin() + 1, result.end() - 1);
    for (const Window& window : windows_) dims.push_back(window.size);
    return dims;
  }

  Dims result;            // The images, with a pixel for each window.
  std::size_t count = 1;  // The taps of a window.
  std::size_t places;     // The windows of an image.
  std::size_t pixels;     // Its pixels.

 private:
  static std::size_t count_along(const Window& w, std::size_t pixels) {
    constexpr std::size_t most = std::size_t{1} << 24;
    if (std::min({w.size, w.stride, w.dilation}) == 0 ||
        std::max({w.size, w.stride, w.dilation, w.before, w.after}) > most ||
        (w.size - 1) * w.dilation >= w.before + pixels + w.after) {
      refuse(
          "a window of {} taps, {} apart, with stride {}, does not fit {} pixels and {} of padding",
          w.size, w.dilation, w.stride, pixels, w.before + w.after);
    }
    const std::size_t room = w.before + pixels + w.after - (w.size - 1) * w.dilation - 1;
    const std::size_t last = (room + (w.ceil ? w.stride - 1 : 0)) / w.stride;
    return w.ceil && last * w.stride >= w.before + pixels ? last : last + 1;
  }

  Dims images_;
  std::vector<Window> windows_;
};

/// Rows of x, `length` long, that fill `dims`. Row (i, j) of the result is row `pick(i, j)` of x.
Node gather(const Node& x, const Dims& dims, std::size_t length, std::size_t inner,
            std::function<std::size_t(std::size_t, std::size_t)> pick) {
  return x.graph().add(gathering(x, dims, length, [=, pick = std::move(pick)] {
    std::vector<double> rows(size_of(dims) / length);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows[i] = static_cast<double>(pick(i / inner, i % inner));
    }
    return rows;
  }));
}

/// The pixels of all images as rows, and after them one of zeros if any tap needs it.
Node padded_pixels(const Node& x, const Taps& taps) {
  const std::size_t channels = x.dims().back();
  const Node rows = reshape(x, {x.size() / channels, channels});
  return taps.pads() ? concatenate({rows, filled(x.graph(), {1, channels}, 0)}, 0) : rows;
}

Node convolution_product(const Nodes& operands, const Dims& dims, const Convolution& convolution,
                         ConvolutionProduct product) {
  Operation operation{.dims = dims, .operands = operands, .run = [=](Pass& pass, Values x) {
                        return pass.convolve(x[0], x[1], convolution, product,
                                             x.size() > 2 ? x[2] : Value());
                      }};
  if (product != ConvolutionProduct::output) return operands[0].graph().add(std::move(operation));
  operation.derivative = [=](const Node&, const Node& dy, Gradients& d) {
    using enum ConvolutionProduct;
    const Node& x = operands[0];
    const Node& w = operands[1];
    d.add(w, convolution_product({x, dy}, w.dims(), convolution, weight_gradient));
    if (operands.size() > 2) d.add(operands[2], dy);
    d.add(x, convolution_product({dy, w}, x.dims(), convolution, input_gradient));
  };
  return operands[0].graph().add(std::move(operation));
}

/// Max pooling over squares that do not overlap.
Node max_of_squares(const Node& x, std::size_t side) {
  const Shape images = shape_of(x.dims());
  const auto unpool = [=](Pass& pass, Values v) {
    return pass.max_unpool(v[0], v[1], images, side);
  };
  return x.graph().add(
      {.dims = {images[0], images[1] / side, images[2] / side, images[3]},
       .operands = {x},
       .run =
           [side](Pass& pass, Values v) {
             const auto [values, places] = pass.max_pool(v[0], side);
             return Results(values, places);
           },
       .derivative =
           [=](const Node& y, const Node& dy, Gradients& d) {
             Graph& graph = y.graph();
             const Node places = graph.add(
                 {.kind = Operation::Kind::second_result, .dims = y.dims(), .operands = {y}});
             d.add(x, graph.add({.dims = x.dims(), .operands = {dy, places}, .run = unpool}));
           }});
}

}  // namespace

Node convolve(const Node& x, const Node& weights, const std::vector<Window>& windows,
              std::size_t groups, const Node& bias) {
  const Taps taps(x.dims(), windows);
  const std::size_t outputs = weights.rank() > 0 ? weights.dims().back() : 0;
  const std::size_t channels = x.dims().back() / std::max<std::size_t>(groups, 1);
  Dims expected;
  for (const Window& window : windows) expected.push_back(window.size);
  expected.insert(expected.end(), {channels, outputs});
  if (weights.dims() != expected || channels * groups != x.dims().back() || outputs == 0 ||
      outputs % groups != 0 || (bias && bias.dims() != Dims{outputs})) {
    refuse("images {} in {} groups do not fit the weights {}{}", text_of(x.dims()), groups,
           text_of(weights.dims()), bias ? " and the bias " + text_of(bias.dims()) : "");
  }
  const Dims dims = with(taps.result, x.rank() - 1, outputs);
  if (groups == 1 && windows.size() == 2 && windows[0] == windows[1] &&
      windows[0] ==
          Window{windows[0].size, windows[0].stride, windows[0].after, windows[0].before}) {
    const Convolution native{shape_of(x.dims()), outputs, windows[0].size, windows[0].stride,
                             windows[0].before};
    return convolution_product(bias ? Nodes{x, weights, bias} : Nodes{x, weights}, dims, native,
                               ConvolutionProduct::output);
  }
  // For each group, a matrix with a row for each window, times that group's weights.
  const std::size_t terms = taps.count * channels;
  const Node patches =
      gather(padded_pixels(x, taps), {groups, taps.windows(), terms}, channels, taps.count,
             [=](std::size_t i, std::size_t tap) {
               return taps.row(i % taps.windows(), tap) * groups + i / taps.windows();
             });
  const Node filters = permute(reshape(weights, {terms, groups, outputs / groups}), {1, 0, 2});
  const Node y = reshape(permute(matmul(patches, filters), {1, 0, 2}), dims);
  return bias ? y + bias : y;
}

Node max_pool(const Node& x, const std::vector<Window>& windows) {
  const Taps taps(x.dims(), windows);
  if (windows.size() == 2 && windows[0] == windows[1] &&
      windows[0] == Window{windows[0].size, windows[0].size}) {
    return max_of_squares(x, windows[0].size);
  }
  // Each window becomes a square image. Its pixels come first, and the last of them fills it up.
  x.graph().require_room(taps.table());
  std::size_t side = 1;
  while (side * side < taps.count) ++side;
  std::vector<std::size_t> pixels;
  for (std::size_t place = 0; place < taps.places; ++place) {
    for (std::size_t tap = 0; tap < taps.count; ++tap) {
      if (const std::size_t at = taps.pixel(place, tap); at < taps.pixels) pixels.push_back(at);
    }
    if (pixels.size() == place * side * side) refuse("a window of max pooling is all padding");
    pixels.resize((place + 1) * side * side, std::size_t{pixels.back()});
  }
  const std::size_t channels = x.dims().back();
  const Node squares =
      gather(x, {taps.windows(), side, side, channels}, channels, pixels.size(),
             [=](std::size_t image, std::size_t i) { return image * taps.pixels + pixels[i]; });
  return reshape(max_of_squares(squares, side), taps.result);
}

Node max_over(const Node& x, std::size_t axis) {
  const Dims dims = with(x.dims(), axis, 1);
  const std::size_t count = x.dims()[axis];
  const Node lines = reshape(x, {size_of(dims, 0, axis), count, size_of(dims, axis, dims.size())});
  return reshape(max_pool(lines, {{count}}), dims);
}

Node average_pool(const Node& x, const std::vector<Window>& windows, bool counts_padding) {
  const Taps taps(x.dims(), windows);
  x.graph().require_room(taps.table());
  std::vector<double> counts(taps.places);
  for (std::size_t place = 0; place < taps.places; ++place) {
    for (std::size_t tap = 0; tap < taps.count; ++tap) {
      const std::size_t at = taps.pixel(place, tap);
      counts[place] += at < taps.pixels || (counts_padding && at == Taps::padding) ? 1 : 0;
    }
  }
  const std::size_t channels = x.dims().back();
  const Node layers =
      gather(padded_pixels(x, taps), {taps.count, x.dims()[0], taps.places, channels}, channels,
             taps.windows(), [=](std::size_t tap, std::size_t i) { return taps.row(i, tap); });
  return reshape(sum(layers / x.graph().constant({taps.places, 1}, counts), {0}), taps.result);
}

}  // namespace halp::graph
