#include "halp/experiments/dataset.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/experiments/conll.hpp"
#include "loaders.hpp"

namespace halp {
namespace {

struct NamedDataset {
  std::string_view name;
  Intake inputs;
  bool has_numbers;  // Whether it can give real targets as well as classes.
  Dataset (*load)(Engine&, const DataOptions&);

  /// An image will do for features.
  bool gives(Intake intake) const {
    return intake == inputs || (intake == Intake::features && inputs == Intake::images);
  }
  bool fits(const DataOptions& options) const {
    return gives(options.intake) && (has_numbers || options.prediction == Prediction::classes);
  }
};

constexpr std::array named_datasets{
    NamedDataset{"mnist", Intake::images, false, load_mnist},
    NamedDataset{"fashion-mnist", Intake::images, false, load_fashion_mnist},
    NamedDataset{"cifar10", Intake::images, false, load_cifar10},
    NamedDataset{"conll2000", Intake::words, false, load_conll2000},
    NamedDataset{"tiny-shakespeare", Intake::text, false, load_tiny_shakespeare},
    NamedDataset{"synthetic", Intake::features, true, load_synthetic},
};

NamedDataset find_dataset(const DataOptions& options) {
  if (!options.arrays && is_data_file(options.name)) {
    if (options.intake == Intake::text) return {"the file", Intake::text, false, load_text_file};
    return {"the file", Intake::images, true, load_file};  // Reading it shows if it holds images.
  }
  if (!options.arrays) return find_row("data set", options.name, named_datasets);
  const bool images = options.arrays->example.rank() == 3;
  return {"the array", images ? Intake::images : Intake::features, true, load_arrays};
}

/// For messages, in the order of Intake: what such inputs are, and a model that takes them.
struct IntakeText {
  std::string_view inputs;
  std::string_view model;
};
constexpr std::array intake_texts{IntakeText{"vectors of numbers", "logreg"},
                                  IntakeText{"images", "logreg"}, IntakeText{"sentences", "lstm"},
                                  IntakeText{"text", "transformer"}};

const IntakeText& text_of(Intake intake) {
  return intake_texts.at(static_cast<std::size_t>(intake));
}

void require_fit(const NamedDataset& dataset, const DataOptions& options) {
  if (dataset.fits(options)) return;
  const std::string cause =
      dataset.gives(options.intake)
          ? fmt::format("it predicts numbers, but the targets of {} are classes", dataset.name)
          : fmt::format("it takes {}, but {} holds {}", text_of(options.intake).inputs,
                        dataset.name, text_of(dataset.inputs).inputs);
  std::vector<std::string_view> fitting;
  for (const NamedDataset& other : named_datasets) {
    if (other.fits(options)) fitting.push_back(other.name);
  }
  throw InputError(
      fmt::format("the model does not fit the data: {}. Use --model {}{}{}", cause,
                  text_of(dataset.inputs).model,
                  fitting.empty() ? "" : ", or a --dataset that fits: ", fmt::join(fitting, ", ")));
}

void require_valid(const SyntheticOptions& options, std::size_t outputs, int edition) {
  constexpr std::size_t most_numbers = std::size_t{1} << 28;
  if (options.features == 0 || options.samples <= options.features) {
    throw InputError(
        fmt::format("--samples is {}, but must be above --features, which is {}, for "
                    "the problem to have a condition number",
                    options.samples, options.features));
  }
  if (options.samples > most_numbers / options.features) {
    throw InputError(fmt::format("--samples {} by --features {} is above the limit of {} numbers",
                                 options.samples, options.features, most_numbers));
  }
  // Making the problem takes about four times so many multiplications: some minutes at the limit.
  if (options.samples * options.features * (options.features + outputs) > 1ULL << 36 &&
      edition > 1) {
    throw InputError(
        fmt::format("--samples {} by --features {} takes too long to make: samples × features × "
                    "(features + classes) is above the limit of 2^36",
                    options.samples, options.features));
  }
  // Rounding the inputs to fp32 moves an eigenvalue by about 2^-48 of the largest.
  if (!(options.condition_number >= 1 && options.condition_number <= 1e12)) {
    throw InputError(fmt::format("--condition-number is {}, but must be from 1 to 1e12",
                                 options.condition_number));
  }
  if (!(options.noise >= 0 && options.noise <= 1e30)) {
    throw InputError(fmt::format("--noise is {}, but must be from 0 to 1e30", options.noise));
  }
}

void require_valid(const DataFileOptions& options) {
  const double fraction = options.test_fraction.value_or(0);
  if (!(fraction >= 0 && fraction < 1)) {
    throw InputError(fmt::format("--test-fraction is {}, but must be from 0 to below 1", fraction));
  }
  if (options.index_base > 1U) throw InputError("--index-base must be 0 or 1");
  if (options.test_fraction && !options.test_data.empty()) {
    throw InputError("--test-data and --test-fraction exclude each other");
  }
}

void require_valid_for_text(const DataOptions& options) {
  if (options.context == 0) throw InputError("--context must be positive");
  const DataFileOptions& file = options.file;
  if (file == DataFileOptions{.test_data = file.test_data,
                              .test_fraction = file.test_fraction,
                              .encoding = file.encoding}) {
    return;
  }
  throw InputError(
      "of the flags for your own data, a text takes only --test-data, --test-fraction and "
      "--encoding");
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool is_data_file(std::string_view name, const std::filesystem::path& folder) {
  const auto same = [lower = lower_case(name)](const NamedDataset& row) {
    return row.name == lower;
  };
  if (std::any_of(named_datasets.begin(), named_datasets.end(), same)) return false;
  std::error_code error;
  return name.find_first_of("/.") != std::string_view::npos ||
         std::filesystem::is_regular_file(folder / name, error);
}

std::filesystem::path cache_directory() {
  const std::filesystem::path cache = environment("XDG_CACHE_HOME");
  return (cache.empty() ? std::filesystem::path(environment("HOME")) / ".cache" : cache) / "halp";
}

std::filesystem::path default_data_directory() {
  if (auto chosen = environment("HALP_DATA_DIR"); !chosen.empty()) return chosen;
  return cache_directory();
}

void require_valid(const DataOptions& options) {
  const NamedDataset dataset = find_dataset(options);
  require_fit(dataset, options);
  if (dataset.inputs == Intake::words && options.classes &&
      *options.classes != universal_tags.size()) {
    throw InputError(
        fmt::format("--n-classes is {0}, but {1} has {2} tags: use {2}, or leave it out",
                    *options.classes, dataset.name, universal_tags.size()));
  }
  if (options.batch_size == 0 || options.sparse_batch_size == 0U || options.train_limit == 0U ||
      options.test_limit == 0U) {
    throw InputError("the batch size and the limits on examples must be positive");
  }
  const std::size_t classes = options.classes.value_or(2);
  if (options.prediction == Prediction::classes && (classes < 2 || classes > most_classes)) {
    throw InputError(
        fmt::format("--n-classes is {}, but must be from 2 to {}", classes, most_classes));
  }
  require_valid(options.synthetic,
                options.prediction == Prediction::classes ? options.classes.value_or(10) : 1,
                options.edition);
  require_valid(options.file);
  if (options.intake == Intake::text) require_valid_for_text(options);
}

Dataset load_dataset(Engine& engine, const DataOptions& options) {
  const DefaultFloatEnvironment float_environment;
  require_valid(options);
  // The loaders poll at every example, but the caller's function may be slow.
  std::chrono::steady_clock::time_point due;
  DataOptions polled = options;
  polled.poll = [&] {
    if (!options.poll || std::chrono::steady_clock::now() < due) return;
    options.poll();
    due = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
  };
  return find_dataset(options).load(engine, polled);
}

}  // namespace halp
