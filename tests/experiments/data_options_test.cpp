// Which models fit which data, and what a user is told when they do not.
#include <set>

#include "halp/experiments/dataset.hpp"
#include "scratch.hpp"

namespace halp::test {
namespace {

TEST(DataOptions, RefusesEveryPairThatDoesNotFitAndSaysWhatWould) {
  struct Need {
    Prediction prediction;
    Intake intake;
    std::set<std::string> fitting;
  };
  const std::set<std::string> all{"mnist", "fashion-mnist", "cifar10", "conll2000", "synthetic"};
  for (const Need& need : {
           Need{Prediction::classes,
                Intake::features,
                {"mnist", "fashion-mnist", "cifar10", "synthetic"}},
           Need{Prediction::classes, Intake::images, {"mnist", "fashion-mnist", "cifar10"}},
           Need{Prediction::classes, Intake::words, {"conll2000"}},
           Need{Prediction::numbers, Intake::features, {"synthetic"}},
           Need{Prediction::numbers, Intake::images, {}},
           Need{Prediction::numbers, Intake::words, {}},
       }) {
    for (const std::string& name : all) {
      const auto check = [&] {
        require_valid({.name = name, .prediction = need.prediction, .intake = need.intake});
      };
      if (need.fitting.contains(name)) {
        EXPECT_NO_THROW(check()) << name;
        continue;
      }
      EXPECT_THAT(check, fails_with("does not fit", name,
                                    name == "conll2000" ? "--model lstm" : "--model logreg"));
      for (const std::string& other : need.fitting) EXPECT_THAT(check, fails_with(other));
    }
  }
}

TEST(DataOptions, Conll2000HasTwelveClasses) {
  DataOptions options{.name = "conll2000", .intake = Intake::words, .classes = 12};
  EXPECT_NO_THROW(require_valid(options));
  for (const int classes : {10, 13}) {
    options.classes = classes;
    EXPECT_THAT([&] { require_valid(options); }, fails_with("--n-classes", "12 tags"));
  }
}

TEST(DataOptions, MissingTextGivesTheFetchCommand) {
  const Scratch scratch;
  Engine engine(make_cpu_backend(1));
  const DataOptions options{
      .name = "conll2000", .directory = scratch.path(), .intake = Intake::words};
  EXPECT_THAT(
      [&] { load_dataset(engine, options); },
      fails_with("train.txt", "halp data fetch conll2000 --data-dir ", scratch.path().string()));
}

}  // namespace
}  // namespace halp::test
