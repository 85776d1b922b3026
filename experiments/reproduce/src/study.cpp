#include "reproduce/study.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/choice.hpp"
#include "support/text.hpp"

namespace halp::reproduce {
namespace {

// The three 8-bit methods share their formats and scaling. The two that update 8-bit tensors round
// stochastically, or most updates would be lost; master weights have no such need.
constexpr std::array methods{
    Method{"halp", "solver=halp paper", 0, true},
    Method{"svrg", "solver=svrg paper", 1, true},
    Method{"lp-svrg", "solver=lp-svrg paper", 2, true},
    Method{"sgd", "solver=sgd paper", 3, true},
    Method{"lp-sgd", "solver=lp-sgd paper", 4, true},
    Method{"default-halp", "solver=halp", 0},
    Method{"fp8-halp",
           "solver=halp format=e4m3fn gradient_format=e5m2 scaling=tensor rounding=stoc"},
    Method{"fp8-lp-sgd",
           "solver=lp-sgd format=e4m3fn gradient_format=e5m2 scaling=tensor "
           "rounding=stoc"},
    Method{"fp8-master",
           "solver=lp-sgd format=e4m3fn gradient_format=e5m2 scaling=tensor "
           "master_weights"},
    Method{.name = "default-sgd", .settings = "solver=sgd", .baseline = true},
};

constexpr Curve warm_curve{{"warm-start", "solver=lp-sgd paper resnet_save_ckpt"}, {0.1, 0.9}};

std::size_t ceil_div(std::size_t a, std::size_t b) { return (a + b - 1) / b; }

template <class Value>
void add(sweep::RunRequest& run, std::string_view name, const Value& value) {
  run.settings.push_back(make_setting(name, fmt::format("{}", value)));
}

sweep::RunRequest make_run(const Study& study, const Curve& curve, std::size_t seed,
                           std::size_t epochs) {
  const PaperExperiment& paper = study.paper;
  const Scale& scale = study.scale;
  sweep::RunRequest run{.labels = {{"method", std::string(curve.method.name)},
                                   {"alpha", fmt::format("{}", curve.setting.alpha), true},
                                   {"momentum", fmt::format("{}", curve.setting.momentum), true},
                                   {"seed", std::to_string(seed), true}}};
  add(run, "model", paper.model);
  add(run, "dataset", paper.dataset);
  add(run, "data_dir", study.data_directory.string());
  if (scale.train_limit) add(run, "train_limit", *scale.train_limit);
  if (scale.test_limit) add(run, "test_limit", *scale.test_limit);
  add(run, "batch_size", scale.batch_size);
  add(run, "reg", paper.weight_decay);
  if (paper.periods > 1) add(run, "T", study.period());
  if (paper.training_accuracy) add(run, "train_accuracy", "");
  if (study.cuda) add(run, "cuda", "");
  for (const std::string& word : split(curve.method.settings, ' '))
    run.settings.push_back(parse_setting(word));
  add(run, "alpha", curve.setting.alpha);
  add(run, "momentum", curve.setting.momentum);
  add(run, "seed", seed);
  add(run, "n_epochs", epochs);
  return run;
}

}  // namespace

std::vector<Method> choose_methods(const std::vector<std::string>& names, bool eight_bit) {
  std::vector<std::string_view> named;
  named.reserve(names.size());
  for (const std::string& name : names) named.push_back(find_row("method", name, methods).name);
  std::vector<Method> chosen;
  for (const Method& method : methods) {
    const bool by_default = method.follows ? names.empty() : eight_bit;
    if (by_default || std::ranges::count(named, method.name) > 0) chosen.push_back(method);
  }
  return chosen;
}

std::vector<Curve> Study::curves() const {
  std::vector<Curve> all;
  for (const Method& method : methods) {
    if (!method.follows) {
      for (const Tuning& setting : paper.eight_bit) all.push_back({method, setting});
      continue;
    }
    const auto& [loss, accuracy] = paper.of.at(*method.follows);
    all.push_back({method, loss.setting});
    if (accuracy.setting != loss.setting) all.push_back({method, accuracy.setting});
  }
  return all;
}

std::size_t Study::period() const {
  const std::size_t size = std::min(scale.train_limit.value_or(paper.train_size), paper.train_size);
  return ceil_div(ceil_div(size, scale.batch_size), paper.periods);
}

std::vector<std::size_t> Study::warm_milestones() const {
  // The authors' are 150 and 250 of 300.
  const std::size_t first = ceil_div(scale.warm_epochs, 2);
  return {first, std::max(first + 1, ceil_div(5 * scale.warm_epochs, 6))};
}

std::vector<sweep::RunRequest> Study::warm_starts() const {
  std::vector<sweep::RunRequest> all;
  if (scale.warm_epochs == 0) return all;
  const std::vector<std::size_t> milestones = warm_milestones();
  for (std::size_t seed = 1; seed <= scale.seeds; ++seed) {
    sweep::RunRequest& run = all.emplace_back(make_run(*this, warm_curve, seed, scale.warm_epochs));
    add(run, "lr_milestones", fmt::format("{},{}", milestones[0], milestones[1]));
    add(run, "resnet_save_ckpt_epochs", scale.warm_epochs);
  }
  return all;
}

std::vector<sweep::RunRequest> Study::runs(
    const std::vector<std::filesystem::path>& warm_folders) const {
  std::vector<sweep::RunRequest> all;
  for (const Curve& curve : curves()) {
    for (std::size_t seed = 1; seed <= scale.seeds; ++seed) {
      sweep::RunRequest& run = all.emplace_back(make_run(*this, curve, seed, scale.epochs));
      if (warm_folders.empty()) continue;
      add(run, "resnet_load_ckpt", "");
      add(run, "resnet_load_ckpt_epoch_id", scale.warm_epochs);
      add(run, "resnet_save_ckpt_path", warm_folders.at(seed - 1).string());
    }
  }
  return all;
}

}  // namespace halp::reproduce
