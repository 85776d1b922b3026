#include "halp/experiments/resnet_checkpoints.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "halp/emu/error.hpp"
#include "run/record.hpp"
#include "support/staged_file.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

std::set<std::string> saved_models(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("model_e_") && name.ends_with(".h5")) names.insert(name);
  }
  return names;
}

}  // namespace

fs::path resnet_checkpoint_path(const ResnetOptions& options, std::size_t epochs) {
  return options.folder.value() / fmt::format("model_e_{}_i_0.h5", epochs);
}

LoadedResnet load_resnet(const ResnetOptions& options) {
  const fs::path path = resnet_checkpoint_path(options, options.load_epoch.value());
  if (std::error_code ignored; !fs::exists(path, ignored)) {
    const std::set<std::string> names = saved_models(*options.folder);
    throw InputError(fmt::format(
        "there is no checkpoint '{}'. {}", path.string(),
        names.empty() ? "Save one with --resnet-save-ckpt, or set --resnet-save-ckpt-path"
                      : fmt::format("Choose from {} with --resnet-load-ckpt-epoch-id",
                                    fmt::join(names, ", "))));
  }
  Checkpoint checkpoint = load_checkpoint(path);
  return {path, to_warm_start(std::move(checkpoint.state)), checkpoint.checksum};
}

ResnetSaver::ResnetSaver(ResnetOptions options, std::string config, std::size_t first_epoch,
                         std::size_t last_epoch, IfSaved if_saved)
    : options_(std::move(options)), config_(std::move(config)) {
  if (options_.save_last) options_.save_epochs.push_back(last_epoch);
  require_writable_folder(options_.folder.value(), "checkpoints");
  for (const std::size_t epoch : options_.save_epochs) {
    const fs::path path = resnet_checkpoint_path(options_, epoch);
    if (epoch <= first_epoch || epoch > last_epoch || !fs::exists(path)) continue;
    stamps_[epoch] = file_stamp(path);
    require_checkpoint_or_nothing(path);
    if (if_saved == IfSaved::replace) continue;
    if (if_saved == IfSaved::resume &&
        run_differences(load_checkpoint(path).config, config_).empty()) {
      continue;
    }
    throw InputError(fmt::format("the checkpoint '{}' already exists. Pass --force to replace it",
                                 path.string()));
  }
}

bool ResnetSaver::uses(const fs::path& file) const {
  const auto place = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); };
  return std::ranges::any_of(options_.save_epochs, [&](std::size_t epoch) {
    return place(resnet_checkpoint_path(options_, epoch)) == place(file);
  });
}

void ResnetSaver::catch_up(const SolverState& state) {
  const fs::path path = resnet_checkpoint_path(options_, state.epochs);
  if (wants_state(state.epochs) && !fs::exists(path)) save_checkpoint(path, config_, state);
}

bool ResnetSaver::wants_state(std::size_t epochs) {
  return std::ranges::count(options_.save_epochs, epochs) > 0;
}

void ResnetSaver::on_state(const EpochEvent& /*event*/, const SolverState& state) {
  const fs::path path = resnet_checkpoint_path(options_, state.epochs);
  if (file_stamp(path) != stamps_[state.epochs]) {
    throw std::runtime_error(fmt::format(
        "cannot save '{}': another run has written it since this one began", path.string()));
  }
  save_checkpoint(path, config_, state);
}

}  // namespace halp
