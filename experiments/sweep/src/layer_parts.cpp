// Which override governs a store is not written anywhere: a pooling keeps its input's format, and a
// tied weight has one of its two layers'. So it is measured. Each part gets a wide format that no
// other has, as a tag, and the stores of one step are counted by their formats.
#include "sweep/layer_parts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/experiments/experiment.hpp"

namespace halp::sweep {
namespace {

/// Resolving overrides takes a time that grows with the square of their number.
constexpr std::size_t most_layers = 500;

/// Tags differ in their bias and their mantissa bits. All have more range than fp32.
std::string tag_name(std::size_t part) {
  return fmt::format("e10m{}:bias={}", 31 + part % 20, 500 - part / 20);
}

using Tag = std::pair<int, int>;
Tag tag_of(const Format& format) { return {format.bias, format.mantissa_bits}; }

/// Counts the values that the first step stores in each format, and then stops the run.
class StepCounter final : public Observer, public StoreWatcher {
 public:
  explicit StepCounter(Engine& engine) : engine_(engine) {}
  StepCounter(const StepCounter&) = delete;
  StepCounter& operator=(const StepCounter&) = delete;
  ~StepCounter() override { engine_.watch_stores(nullptr); }

  std::map<Tag, std::size_t> values;

 private:
  // One of these two is the last thing to happen before the step.
  void on_recentering(const RecenteringEvent& /*event*/) override { start(); }
  bool should_stop() override {
    if (!stepped_) start();
    return stepped_;
  }
  void on_step(const StepEvent& /*event*/) override {
    stepped_ = true;
    engine_.watch_stores(nullptr);
  }
  void before(const MapCall& /*call*/) override {}
  void after(const MapCall& call) override {
    for (const Tensor& output : call.outputs) {
      values[tag_of(output.precision().format)] += output.size();
    }
  }

  void start() {
    values.clear();
    engine_.watch_stores(this);
  }

  Engine& engine_;
  bool stepped_ = false;
};

/// The run in fp64 on the CPU, without the options that would refuse such formats.
RunSpec wide_spec(const Settings& overrides, Settings run) {
  std::erase_if(run, [](const Setting& setting) {
    const std::string& name = setting.option->name;
    return name.starts_with("accumulate") || name == "bias" || name == "check_representable" ||
           name == "center_format" || name == "tolerance";
  });
  run.insert(run.begin(), overrides.begin(), overrides.end());
  RunSpec spec = make_spec(run);
  spec.precision.format = formats::fp64;
  spec.device = Device::cpu;
  spec.shuffle = false;        // Or the step might take the short batch at the end of the data.
  spec.solver.on_site = true;  // Or the count would depend on whether the centre cache fits.
  return spec;
}

/// To `--layer` these two mean more than a module of that name.
bool is_shorthand(std::string_view layer) {
  return lower_case(layer) == "first" || lower_case(layer) == "last";
}

/// Whether an override of one part may change the other.
bool may_cover(const Part& outer, const Part& inner) {
  if (outer.role != inner.role || &outer == &inner || is_shorthand(inner.layer)) return false;
  return is_shorthand(outer.layer) || name_covers(outer.layer, inner.layer);
}

}  // namespace

std::vector<Part> count_parts(const Settings& run, std::span<const Role> roles) {
  const std::vector<std::string> layers =
      Experiment(ResolvedRun(wide_spec({}, run))).model().layer_names();
  if (layers.size() > most_layers) {
    throw InputError(fmt::format("--per-layer takes at most {} layers, but the model has {}",
                                 most_layers, layers.size()));
  }
  std::vector<Part> parts;
  std::vector<std::string> tags;
  std::set<std::string> seen;
  for (const std::string& layer : layers) {
    if (!seen.insert(lower_case(layer)).second) continue;
    for (const Role role : roles) {
      tags.push_back(tag_name(parts.size()));
      parts.push_back({layer, role});
    }
  }

  Experiment experiment(ResolvedRun(wide_spec(part_overrides(parts, tags, ""), run)));
  StepCounter counter(experiment.problem().engine);
  experiment.train(std::array<Observer*, 1>{&counter});

  // A step reads frozen weights without storing them.
  std::map<Tag, std::size_t> weights;
  for (const auto tensors : {experiment.model().parameters(), experiment.model().buffers()}) {
    for (const Parameter& tensor : tensors) {
      const Precision held = experiment.config().solver.precision.at(tensor.name, Role::weight);
      weights[tag_of(held.format)] += tensor.shape.size();
    }
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Tag tag = tag_of(parse_format(tags[i]));
    parts[i].values = std::max(counter.values[tag], weights[tag]);
  }
  std::erase_if(parts, [](const Part& part) { return part.values == 0; });
  return parts;
}

// A later override wins, so a module comes before the layers within it. Those are named only if
// they differ from it.
Settings part_overrides(std::span<const Part> parts, std::span<const std::string> formats,
                        std::string_view common) {
  std::map<std::tuple<std::size_t, Role, std::string>, std::vector<std::string>> groups;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    std::size_t depth = 0;
    std::size_t innermost = 0;  // The length of its name.
    std::string_view inherited = common;
    bool is_uncertain = false;
    for (std::size_t j = 0; j < parts.size(); ++j) {
      if (!may_cover(parts[j], parts[i])) continue;
      ++depth;
      if (is_shorthand(parts[j].layer)) {
        is_uncertain = true;
      } else if (parts[j].layer.size() > innermost) {
        innermost = parts[j].layer.size();
        inherited = formats[j];
      }
    }
    if (is_uncertain || formats[i] != inherited) {
      groups[{depth, parts[i].role, formats[i]}].push_back(parts[i].layer);
    }
  }
  Settings overrides;
  for (const auto& [key, layers] : groups) {
    const auto& [depth, role, format] = key;
    overrides.push_back(make_setting(
        "layer", fmt::format("{}:{}={}", fmt::join(layers, ","), role_names.name(role), format)));
  }
  return overrides;
}

}  // namespace halp::sweep
