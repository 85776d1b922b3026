#include "halp/experiments/dataset.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

#include "data/loaders.hpp"
#include "halp/emu/error.hpp"

namespace halp {
namespace {

struct NamedDataset {
  std::string_view name;
  bool has_numbers;  // Whether it can give real targets as well as classes.
  Dataset (*load)(Engine&, const DataOptions&);
};

constexpr std::array table{
    NamedDataset{"mnist", false, load_mnist},
    NamedDataset{"fashion-mnist", false, load_fashion_mnist},
    NamedDataset{"synthetic", true, load_synthetic},
};

void require_valid(const SyntheticOptions& options) {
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
  // Rounding the inputs to fp32 moves an eigenvalue by about 2^-48 of the largest.
  if (!(options.condition_number >= 1 && options.condition_number <= 1e12)) {
    throw InputError(fmt::format("--condition-number is {}, but must be from 1 to 1e12",
                                 options.condition_number));
  }
  if (!(options.noise >= 0 && options.noise <= 1e30)) {
    throw InputError(fmt::format("--noise is {}, but must be from 0 to 1e30", options.noise));
  }
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::filesystem::path default_data_directory() {
  if (const auto chosen = environment("HALP_DATA_DIR"); !chosen.empty()) return chosen;
  const std::filesystem::path cache = environment("XDG_CACHE_HOME");
  return (cache.empty() ? std::filesystem::path(environment("HOME")) / ".cache" : cache) / "halp";
}

void require_valid(const DataOptions& options) {
  const NamedDataset& dataset = find_row("data set", options.name, table);
  if (options.prediction == Prediction::numbers && !dataset.has_numbers) {
    throw InputError(
        fmt::format("the model does not fit the data: linreg predicts numbers, but the "
                    "targets of {} are classes. Use --model logreg, or --dataset "
                    "synthetic",
                    dataset.name));
  }
  if (options.batch_size == 0 || options.train_limit == 0U || options.test_limit == 0U) {
    throw InputError("the batch size and the limits on examples must be positive");
  }
  constexpr std::size_t most_classes = 100000;
  const std::size_t classes = options.classes.value_or(2);
  if (options.prediction == Prediction::classes && (classes < 2 || classes > most_classes)) {
    throw InputError(
        fmt::format("--n-classes is {}, but must be from 2 to {}", classes, most_classes));
  }
  require_valid(options.synthetic);
}

Dataset load_dataset(Engine& engine, const DataOptions& options) {
  require_valid(options);
  return find_row("data set", options.name, table).load(engine, options);
}

}  // namespace halp
