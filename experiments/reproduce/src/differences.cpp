#include "reproduce/differences.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "halp/experiments/fetch.hpp"

namespace halp::reproduce {
namespace {

bool cuts(std::optional<std::size_t> limit, std::size_t size) { return limit && *limit < size; }

void add_scale(const Study& study, std::vector<std::string>& lines) {
  const PaperExperiment& paper = study.paper;
  const Scale& scale = study.scale;
  const auto compare = [&lines](const char* what, std::size_t here, std::size_t there) {
    if (here != there) lines.push_back(fmt::format("{}: {}, not {}", what, here, there));
  };
  compare("Epochs", scale.epochs, paper.full.epochs);
  compare("Seeds", scale.seeds, paper.full.seeds);
  if (cuts(scale.train_limit, paper.train_size)) {
    lines.push_back(fmt::format("Subset: only the first {} of {} training examples",
                                *scale.train_limit, paper.train_size));
  }
  if (cuts(scale.test_limit, paper.test_size)) {
    lines.push_back(fmt::format("Subset: only the first {} of {} test examples", *scale.test_limit,
                                paper.test_size));
  }
  compare("Batch size", scale.batch_size, paper.full.batch_size);
  const Study full{.paper = paper, .scale = paper.full};
  compare("Steps between full gradients", study.period(), full.period());
  if (scale.warm_epochs != paper.full.warm_epochs) {
    const auto schedule = [](const Study& of) {
      const std::vector<std::size_t> milestones = of.warm_milestones();
      return fmt::format("{} with milestones {},{}", of.scale.warm_epochs, milestones[0],
                         milestones[1]);
    };
    lines.push_back(
        fmt::format("Epochs of the warm start: {}, not {}", schedule(study), schedule(full)));
  }
}

void add_data(const Study& study, std::vector<std::string>& lines) {
  const DataSource& source = find_source(study.paper.dataset);
  const std::vector<std::string> files = altered_files(source, study.data_directory);
  if (files.empty()) return;
  const std::string names = fmt::format("{}", fmt::join(files, ", "));
  lines.push_back(fmt::format(
      "Data: not the official {}, so the figures do not strictly compare. The SHA-256 differs for "
      "{}",
      source.name, files.size() == source.files.size() ? "every file" : names));
}

}  // namespace

bool is_reduced(const Study& study) {
  const PaperExperiment& paper = study.paper;
  const Scale& scale = study.scale;
  return scale.epochs < paper.full.epochs || scale.seeds < paper.full.seeds ||
         scale.warm_epochs < paper.full.warm_epochs || cuts(scale.train_limit, paper.train_size) ||
         cuts(scale.test_limit, paper.test_size);
}

std::vector<std::string> list_differences(const Study& study) {
  std::vector<std::string> lines;
  add_scale(study, lines);
  add_data(study, lines);
  lines.insert(lines.end(), study.paper.unlike.begin(), study.paper.unlike.end());
  lines.push_back(fmt::format(
      "Arithmetic: {}. --paper follows the original's method, not its every rounding",
      study.cuda ? "halp's GPU kernels, not PyTorch's" : "emulated on the CPU, not run on a GPU"));
  lines.emplace_back("Tuning: only the best settings of the authors' grid are run");
  return lines;
}

}  // namespace halp::reproduce
