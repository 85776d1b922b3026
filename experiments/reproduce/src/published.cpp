// The figures are those printed in the result notebooks of HazyResearch/halp, at commit 689333a.
#include "reproduce/published.hpp"

#include "halp/emu/choice.hpp"

namespace halp::reproduce {
namespace {

constexpr std::string_view unchecked_start =
    "Start: the initial weights are drawn by the original's rule, but have not been compared "
    "with its own";

PaperExperiment mnist() {
  return {.name = "mnist",
          .title = "Logistic regression on MNIST",
          .model = "logreg",
          .dataset = "mnist",
          .weight_decay = 1e-5,
          .train_size = 60000,
          .test_size = 10000,
          .full = {.batch_size = 100},
          .quick = {.epochs = 5, .seeds = 1, .batch_size = 100},
          .loss_decimals = 6,
          .accuracy_decimals = 3,
          .of = {{{{0.229914, 100, {0.05, 0.9}}, {92.677, 26, {0.05, 0.9}}},
                  {{0.229867, 100, {0.05, 0.9}}, {92.680, 63, {0.05, 0.9}}},
                  {{0.242583, 100, {0.5, 0}}, {92.383, 4, {0.05, 0.9}}},
                  {{0.245791, 100, {0.1, 0}}, {92.640, 76, {0.01, 0.9}}},
                  {{0.246368, 100, {0.5, 0}}, {92.490, 88, {0.01, 0.9}}}}},
          .eight_bit = {{0.5, 0}, {0.1, 0}, {0.05, 0.9}, {0.01, 0.9}}};
}

PaperExperiment lenet() {
  return {.name = "lenet",
          .title = "LeNet on CIFAR-10",
          .model = "lenet",
          .dataset = "cifar10",
          .weight_decay = 5e-4,
          .train_size = 50000,
          .test_size = 10000,
          .full = {.batch_size = 128},
          .quick =
              {.epochs = 3, .seeds = 1, .batch_size = 128, .train_limit = 6400, .test_limit = 1000},
          .loss_decimals = 5,
          .accuracy_decimals = 2,
          .of = {{{{0.40678, 98, {0.005, 0.9}}, {64.63, 52, {0.001, 0.9}}},
                  {{0.43473, 74, {0.005, 0.9}}, {64.49, 52, {0.001, 0.9}}},
                  {{0.42460, 99, {0.005, 0.9}}, {64.15, 10, {0.005, 0.9}}},
                  {{0.44486, 95, {0.05, 0}}, {63.94, 100, {0.0005, 0.9}}},
                  {{0.43399, 100, {0.05, 0}}, {63.88, 65, {0.001, 0.9}}}}},
          .eight_bit = {{0.05, 0}, {0.005, 0.9}, {0.001, 0.9}},
          .unlike = {unchecked_start}};
}

PaperExperiment lstm() {
  return {
      .name = "lstm",
      .title = "An LSTM tagger on CoNLL-2000",
      .model = "lstm",
      .dataset = "conll2000",
      .weight_decay = 0,
      .train_size = 8928,
      .test_size = 2012,
      .periods = 2,
      .training_accuracy = true,
      .full = {.batch_size = 16},
      .quick = {.epochs = 3, .seeds = 1, .batch_size = 16, .train_limit = 1600, .test_limit = 400},
      .loss_decimals = 6,
      .accuracy_decimals = 3,
      .of = {{{{0.014777, 100, {0.5, 0.9}}, {99.416, 100, {0.5, 0.9}}},
              {{0.014918, 83, {5, 0}}, {99.408, 82, {5, 0}}},
              {{0.053711, 99, {0.5, 0.9}}, {97.626, 99, {0.5, 0.9}}},
              {{0.024253, 89, {5, 0}}, {98.461, 94, {0.5, 0.9}}},
              {{0.025729, 95, {5, 0}}, {98.403, 95, {5, 0}}}}},
      .eight_bit = {{5, 0}, {0.5, 0.9}, {1, 0}},
      .unlike = {"Start: a seed draws other initial weights than the original's",
                 "Words: the stemmer is Snowball's Porter, not NLTK's, the ids are sorted, and "
                 "padding has an id of its own"}};
}

PaperExperiment resnet() {
  return {.name = "resnet",
          .title = "ResNet-18 on CIFAR-10",
          .model = "resnet",
          .dataset = "cifar10",
          .weight_decay = 5e-4,
          .train_size = 50000,
          .test_size = 10000,
          .full = {.batch_size = 128, .warm_epochs = 300},
          .quick = {.epochs = 1,
                    .seeds = 1,
                    .batch_size = 16,
                    .warm_epochs = 6,
                    .train_limit = 32,
                    .test_limit = 32},
          .loss_decimals = 5,
          .accuracy_decimals = 2,
          .of = {{{{0.03804, 92, {0.1, 0}}, {88.64, 91, {0.1, 0}}},
                  {{0.03196, 100, {0.01, 0.9}}, {88.58, 81, {0.1, 0}}},
                  {{0.24615, 3, {0.1, 0.9}}, {87.92, 3, {1, 0}}},
                  {{0.03204, 100, {0.01, 0.9}}, {88.65, 100, {0.1, 0}}},
                  {{0.06733, 7, {0.1, 0.9}}, {88.32, 7, {1, 0}}}}},
          .eight_bit = {{1, 0}, {0.1, 0}, {0.01, 0.9}},
          .unlike = {unchecked_start}};
}

}  // namespace

const PaperExperiment& find_paper_experiment(std::string_view name) {
  static const std::array table{mnist(), lenet(), lstm(), resnet()};
  return find_row("experiment", name, table);
}

}  // namespace halp::reproduce
