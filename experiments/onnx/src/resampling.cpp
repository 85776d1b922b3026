// The operators that change an image's size: those of decoders and U-Nets.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "call.hpp"

namespace halp::onnx {
namespace {

/// `count` entries along an axis: x's own, `stride` apart from place `first` on, and else zeros.
Node spread_out(const Call& c, const Node& x, std::size_t axis, std::size_t count,
                std::int64_t first, std::size_t stride) {
  const std::size_t size = x.dims()[axis];
  const Node with_zero = graph::concatenate({x, c.filled(dims_with(x, axis, 1), 0)}, axis);
  return c.pick(with_zero, axis, count, [&](std::size_t i) {
    const std::int64_t at = static_cast<std::int64_t>(i) - first;
    return at >= 0 && at % stride == 0 ? std::min(at / stride, size) : size;
  });
}

/// From [channels, outputs / groups, taps...] to [taps..., channels / groups, outputs], with the
/// taps in reverse.
Node mirrored_filters(const Call& c, const Node& w, std::size_t groups) {
  const Dims& given = w.dims();
  if (groups == 0 || given[0] % groups != 0) refuse("{} groups do not fit its weights", groups);
  const std::size_t taps = span_of(given, 2);
  const Node moved = permute(reshape(w, {groups, given[0] / groups, given[1], taps}), {3, 1, 0, 2});
  Dims dims(given.begin() + 2, given.end());
  dims.insert(dims.end(), {given[0] / groups, groups * given[1]});
  return reshape(c.pick(moved, 0, taps, [taps](std::size_t i) { return taps - 1 - i; }), dims);
}

// A convolution, with mirrored filters, of the image with zeros between its pixels.
Outputs conv_transpose(Call& c) {
  const std::size_t sides = sides_of(c[0]);
  if (c[1].rank() != c[0].rank()) refuse("its weights must have as many axes as its images");
  const Dims sizes = c.sizes("kernel_shape", sides, {c[1].dims().begin() + 2, c[1].dims().end()});
  const Dims strides = c.sizes("strides", sides, Dims(sides, 1));
  const Dims dilations = c.sizes("dilations", sides, Dims(sides, 1));
  const Dims pads = c.sizes("pads", 2 * sides, Dims(2 * sides));
  const Dims extra = c.sizes("output_padding", sides, Dims(sides));
  const Dims asked = c.sizes("output_shape", sides, Dims(sides));
  const std::string rule = c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});

  Node x = channels_last(c[0]);
  std::vector<graph::Window> windows;
  for (std::size_t i = 0; i < sides; ++i) {
    const std::size_t pixels = x.dims()[1 + i];
    if (std::min({pixels, sizes[i], strides[i], dilations[i]}) == 0 ||
        std::max({pixels, sizes[i], strides[i], dilations[i]}) >> 24 != 0) {
      refuse("its sides, taps, strides and dilations must be from 1 to 2^24");
    }
    // Of the `whole` that the filters touch, `length` is kept from `before` on.
    const std::size_t reach = (sizes[i] - 1) * dilations[i];
    const std::size_t whole = (pixels - 1) * strides[i] + reach + 1 + extra[i];
    std::size_t before = pads[i];
    std::size_t length = whole - std::min(whole, before + pads[sides + i]);
    if (asked[i] != 0 || rule.starts_with("SAME")) {
      length = asked[i] != 0 ? asked[i] : pixels * strides[i];
      before = (whole - std::min(whole, length) + (rule == "SAME_UPPER" ? 0 : 1)) / 2;
    }
    x = spread_out(c, x, 1 + i, length + reach, static_cast<std::int64_t>(reach - before),
                   strides[i]);
    windows.push_back({.size = sizes[i], .dilation = dilations[i]});
  }
  const std::size_t groups = dims_of({c.integer("group", 1)})[0];
  return channels_second(
      convolve(x, mirrored_filters(c, c[1], groups), windows, groups, c.has(2) ? c[2] : Node()));
}

/// One axis of a Resize. Its scale is `up / down`, which is not rounded if both are whole.
struct Side {
  std::size_t axis;
  double given;   // The pixels before,
  double length;  // and after.
  double up, down;
};

std::vector<Side> sides_to_resize(Call& c) {
  Integers axes(c[0].rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes = c.list("axes").value_or(axes);
  const bool by_size = c.has(3);
  const std::span<const double> wanted = c.known(by_size ? 3 : 2);
  if (wanted.size() != axes.size() || axes.empty()) refuse("each axis needs a scale or a size");
  std::vector<Side> sides;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = position(axes[i], c[0].rank());
    const auto given = static_cast<double>(c[0].dims()[axis]);
    if (!(wanted[i] > 0 && given > 0)) refuse("its scales and sizes must be above 0");
    if (std::ranges::count(sides, axis, &Side::axis) > 0) refuse("an axis is named twice");
    sides.push_back({axis, given, by_size ? wanted[i] : std::floor(given * wanted[i]), wanted[i],
                     by_size ? given : 1});
  }
  const std::string policy =
      c.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (!by_size || policy == "stretch") return sides;
  const auto [least, most] = std::ranges::minmax(sides, {}, [](Side s) { return s.up / s.down; });
  const Side common = policy == "not_larger" ? least : most;
  for (Side& s : sides) {
    s = {s.axis, s.given, std::round(s.given * common.up / common.down), common.up, common.down};
  }
  return sides;
}

/// How a Resize makes each new pixel from the old ones along an axis.
class Resampler {
 public:
  explicit Resampler(Call& c)
      : c_(c),
        mode_(c.choice("mode", {"nearest", "linear", "cubic"})),
        alignment_(c.choice("coordinate_transformation_mode",
                            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                             "align_corners", "asymmetric"})),
        rounding_(
            c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        a_(c.number("cubic_coeff_a", -0.75)),
        antialias_(c.flag("antialias")),
        excludes_outside_(c.flag("exclude_outside")) {}

  Node resize(const Node& x, std::size_t axis, const Side& s) const {
    const std::size_t count = dims_of({integer_of(s.length)})[0];
    const auto pixels = [&](const std::function<double(std::size_t)>& place) {
      return c_.pick(x, axis, count, [&](std::size_t i) {
        return static_cast<std::size_t>(std::clamp(place(i), 0.0, s.given - 1));
      });
    };
    if (mode_ == "nearest") return pixels([&](std::size_t i) { return nearest(origin(s, i)); });

    // Antialiasing widens the filter by as much as the image shrinks.
    const double width = antialias_ ? std::max(s.down / s.up, 1.0) : 1;
    if (width > 256) refuse("with antialiasing a side may shrink at most 256 times");
    const auto radius = static_cast<std::int64_t>(std::ceil((mode_ == "cubic" ? 2 : 1) * width));
    Dims along(x.rank() - axis, 1);
    along[0] = count;
    Nodes parts;
    Nodes weights;
    Node total = 0;
    for (std::int64_t tap = 1 - radius; tap <= radius; ++tap) {
      const auto place = [&](std::size_t i) {
        return std::floor(origin(s, i)) + static_cast<double>(tap);
      };
      parts.push_back(pixels(place));
      weights.push_back(c_.tabulate(along, [&](std::size_t i) {
        const bool excluded = excludes_outside_ && (place(i) < 0 || place(i) >= s.given);
        return excluded ? 0 : filter(std::abs(place(i) - origin(s, i)) / width);
      }));
      total = total + weights.back();
    }
    Node y = parts[0] * (weights[0] / total);
    for (std::size_t i = 1; i < parts.size(); ++i) y = y + parts[i] * (weights[i] / total);
    return y;
  }

 private:
  /// Where new pixel i lies among the old ones.
  double origin(const Side& s, std::size_t index) const {
    const auto i = static_cast<double>(index);
    if (alignment_ == "asymmetric") return i * s.down / s.up;
    if (s.length == 1 && !alignment_.starts_with("half_pixel")) return 0;
    if (alignment_ == "align_corners") return i * (s.given - 1) / (s.length - 1);
    const double margin =
        alignment_ == "half_pixel_symmetric" ? (s.given - s.length * s.down / s.up) / 2 : 0;
    return margin + (i + 0.5) * s.down / s.up - 0.5;
  }

  double nearest(double place) const {
    if (rounding_ == "floor") return std::floor(place);
    if (rounding_ == "ceil") return std::ceil(place);
    return rounding_ == "round_prefer_ceil" ? std::floor(place + 0.5) : std::ceil(place - 0.5);
  }

  /// The weight of a pixel at the distance d: a triangle, or Keys' cubic.
  double filter(double d) const {
    if (mode_ == "linear") return std::max(1 - d, 0.0);
    if (d <= 1) return ((a_ + 2) * d - (a_ + 3)) * d * d + 1;
    return d < 2 ? a_ * (((d - 5) * d + 8) * d - 4) : 0;
  }

  const Call& c_;
  std::string mode_, alignment_, rounding_;
  double a_;
  bool antialias_, excludes_outside_;
};

Outputs resize(Call& c) {
  if (c.opset < 11) refuse("the Resize of opset 10 is not supported. Export for a later one");
  const Resampler resampler(c);
  c.attribute("extrapolation_value");  // It concerns only tf_crop_and_resize.
  const Dims order = moved_axis(c[0].rank(), 1, c[0].rank() - 1);
  Node y = channels_last(c[0]);
  for (const Side& side : sides_to_resize(c)) {
    if (side.up == side.down && side.length == side.given) continue;
    y = resampler.resize(y, std::ranges::find(order, side.axis) - order.begin(), side);
  }
  return channels_second(y);
}

// Each pixel becomes a square, which takes its numbers from the channels.
Outputs depth_to_space(Call& c) {
  const Dims& given = c[0].dims();
  const std::size_t side = dims_of({c.integer("blocksize")})[0];
  if (given.size() != 4 || side == 0 || given[1] / side / side * side * side != given[1]) {
    refuse("squares of {} do not fit shape {}", side, graph::text_of(given));
  }
  const std::size_t n = given[0], depth = given[1] / side / side, h = given[2], w = given[3];
  const Node x = channels_last(c[0]);
  const Node squares = c.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? permute(reshape(x, {n, h, w, side, side, depth}), {0, 1, 3, 2, 4, 5})
                           : permute(reshape(x, {n, h, w, depth, side, side}), {0, 1, 4, 2, 5, 3});
  return channels_second(reshape(squares, {n, h * side, w * side, depth}));
}

}  // namespace

Operators resampling_operators() {
  return {{"ConvTranspose", conv_transpose, 1},
          {.name = "Resize", .lower = resize, .first_setting = 1},
          {"DepthToSpace", depth_to_space}};
}

}  // namespace halp::onnx
