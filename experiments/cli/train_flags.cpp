#include "train_flags.hpp"

#include <fmt/format.h>

#include <cmath>

#include "flag_setters.hpp"
#include "halp/emu/error.hpp"
#include "halp/solvers/train.hpp"
#include "precision_flags.hpp"

namespace halp::cli {
namespace {

/// Such as "256,128".
std::vector<std::size_t> parse_counts(std::string_view text) {
  std::vector<std::size_t> counts;
  for (std::size_t first = 0; first <= text.size();) {
    const std::size_t end = std::min(text.find(',', first), text.size());
    counts.push_back(parse_count(text.substr(first, end - first)));
    first = end + 1;
  }
  return counts;
}

/// Such as "512M" or "1.5GiB", in powers of 1024.
std::size_t parse_bytes(const std::string& text) {
  const std::size_t end = text.find_last_of("0123456789.") + 1;
  const std::string unit = lower_case(text.substr(end));
  int exponent = 0;
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    if (end > 0 && (unit == prefix || unit == prefix + "b" || unit == prefix + "ib")) {
      const double bytes = std::ldexp(parse_non_negative(text.substr(0, end)), exponent);
      return static_cast<std::size_t>(std::min(bytes, 0x1p62));
    }
    exponent += 10;
  }
  throw InputError(fmt::format("'{}' is not a size, such as 512M or 4G", text));
}

void add_problem_flags(CommandLine& line, TrainConfig& config) {
  DataOptions& data = config.data;
  line.group("Model and data");
  line.option("--model", "NAME", "logreg (default), linreg, mlp, lenet, resnet or lstm",
              text_into(config.model));
  line.option("--hidden", "N,N...", "Widths of the hidden layers of mlp (default 256,128)",
              into(config.hidden, parse_counts));
  line.option(
      "--dataset", "NAME",
      "mnist (default), fashion-mnist, cifar10, conll2000, synthetic, or the path of a CSV, "
      "TSV, LIBSVM or npz file",
      text_into(data.name));
  line.option("--data-dir", "DIR", "Holds the data sets (default $HALP_DATA_DIR, or ~/.cache/halp)",
              text_into(data.directory));
  line.option("-c,--n-classes", "N", "The model's outputs (default: the data's classes)",
              count_into(data.classes));
  line.option("--train-limit", "N", "Use only the first N training examples",
              count_into(data.train_limit));
  line.option("--test-limit", "N", "Use only the first N test examples",
              count_into(data.test_limit));
  line.flag("--shuffle",
            "Shuffle the examples once, and the batches in every epoch (default for your own data)",
            [&config] { config.shuffle = true; });
  line.flag("--no-shuffle", "Keep the examples in order", [&config] { config.shuffle = false; });

  SyntheticOptions& synthetic = data.synthetic;
  line.group("Synthetic data");
  line.option("--samples", "N", "Training examples (default 4000)", count_into(synthetic.samples));
  line.option("--features", "N", "Length of an input (default 64)", count_into(synthetic.features));
  line.option("--condition-number", "X", "Of the least-squares Hessian (default 10)",
              into(synthetic.condition_number, parse_positive));
  line.option("--noise", "X", "Standard deviation of the targets' noise (default 0.1)",
              into(synthetic.noise, parse_non_negative));
  line.option("--data-seed", "S", "Picks the problem (default 0)",
              into(synthetic.seed, parse_seed));
}

/// A name, or the character itself.
Delimiter parse_delimiter(const std::string& text) {
  const std::size_t place = std::string_view("\t;|, ").find(text == "\\t" ? "\t" : text);
  const bool bare = place != std::string_view::npos && (text.size() == 1 || text == "\\t");
  return bare ? static_cast<Delimiter>(place) : delimiter_names.parse(text);
}

DecimalMark parse_decimal_mark(const std::string& text) {
  return decimal_mark_names.parse(text == "." ? "point" : text == "," ? "comma" : text);
}

void add_data_file_flags(CommandLine& line, DataFileOptions& file) {
  line.group("Your own data");
  line.option(
      "--label-column", "COLUMN",
      "A name, or a number from 1 (default: one named label, target, class or y, else the last)",
      text_into(file.label_column));
  line.option("--ignore-columns", "COLUMN,...", "Names, numbers or ranges such as 3-5",
              text_into(file.ignore_columns));
  line.option("--keep-columns", "COLUMN,...", "Features that only look like row numbers or ids",
              text_into(file.keep_columns));
  line.option("--test-data", "FILE", "Test on this file, instead of on a split",
              text_into(file.test_data));
  line.option("--test-fraction", "X", "The share of the examples to hold out (default 0.2)",
              into(file.test_fraction, parse_non_negative));
  line.option("--split-seed", "S", "Picks the examples that are held out (default 0)",
              into(file.split_seed, parse_seed));
  line.flag("--standardize", "Give each feature mean 0 and variance 1 on the training examples",
            file.standardize);
  line.flag("--text-labels", "Take each spelling of a label, such as NA or 1.5, for a class",
            file.text_labels);
  line.option("--data-format", "F", "csv (with any delimiter), libsvm or npz (default: as found)",
              choice_into(file.format, data_format_names));
  line.option("--delimiter", "D", "comma, semicolon, tab, pipe or space (default: as found)",
              into(file.delimiter, parse_delimiter));
  line.option("--decimal", "MARK", "point or comma; allows grouped thousands (default: as found)",
              into(file.decimal, parse_decimal_mark));
  line.option("--header", "yes|no", "Whether the first row names the columns (default: as found)",
              choice_into(file.header, header_names));
  line.option("--skip-lines", "N", "The lines above the table (default: as found)",
              [&file](const std::string& text) { file.skip_lines = parse_count(text, 0); });
  line.option("--index-base", "0|1", "LIBSVM's first index (default: as found)",
              [&file](const std::string& text) {
                file.index_base = Choices<int, 2>{"index base", {"0", "1"}}.parse(text);
              });
  line.option("--encoding", "NAME", "Such as windows-1252 (default UTF-8)",
              text_into(file.encoding));
  line.option("--arrays", "X,Y[,X,Y]",
              "An npz's training and test arrays (default: by their names)",
              text_into(file.arrays));
}

void add_solver_flags(CommandLine& line, TrainConfig& config) {
  SolverOptions& solver = config.solver;
  line.group("Solver");
  line.option("--solver", "NAME", "sgd (default), svrg, lp-sgd, lp-svrg, bc-sgd, bc-svrg or halp",
              text_into(solver.solver));
  line.option("-e,--n-epochs", "N", "Epochs (default 10)", count_into(solver.epochs));
  line.option("-bs,--batch-size", "N", "Examples in a step (default 100)",
              count_into(config.data.batch_size));
  line.option("-a,--alpha", "X", "Learning rate (default 0.01)",
              into(solver.learning_rate, parse_positive));
  line.option("--lr-milestones", "N,N...",
              "Multiply the learning rate by --lr-gamma after these epochs",
              into(solver.lr_milestones, parse_counts));
  line.option("--lr-gamma", "X", "The factor at each milestone (default 0.1)",
              into(solver.lr_gamma, parse_positive));
  line.option("-m,--momentum", "X", "Momentum (default 0)",
              into(solver.momentum, parse_non_negative));
  line.option("--reg", "X", "Weight decay (default 0)",
              into(solver.weight_decay, parse_non_negative));
  line.option("-T", "N", "Steps between recenterings (default: one epoch)",
              count_into(solver.period));
  line.option("-s,--seed", "S", "For weights, shuffling and stochastic rounding (default 42)",
              [&solver](const std::string& text) { solver.seed = parse_count(text, 0); });
  line.flag("--on-site-compute", "Recompute centres at each step instead of caching them",
            solver.on_site);
  line.option("--cache-limit", "SIZE",
              "Compute on site if the cache needs more (default: 3/4 of free memory)",
              into(config.cache_limit_bytes, parse_bytes));
}

void add_output_flags(CommandLine& line, TrainRequest& request) {
  line.group("Output");
  line.option("--trace", "FILE", "Write an HDF5 trace", text_into(request.trace));
  line.flag("--trace-snapshots", "Add each centre, delta and gradient to it, for halp audit",
            request.watch.snapshots);
  line.flag("--error-budget", "Add the gradient's error, split into sampling and rounding",
            request.watch.error_budget);
  line.option("--trace-every", "N", "Take those two at every Nth recentering (default 1)",
              count_into(request.watch.every));
  line.flag("--force", "Replace a trace or checkpoints that exist", request.force);
  line.flag("--full-grad-norm", "Report the objective's gradient norm, in fp64, after each epoch",
            request.config.solver.full_gradient_norm);
  line.flag("--train-accuracy", "Report the accuracy on the training set after each epoch",
            request.config.solver.train_accuracy);
  line.flag("--json", "Print one JSON object for each epoch", request.json);
  line.flag("--log-steps", "Print the original simulator's log lines", request.log_steps);
}

void add_checkpoint_flags(CommandLine& line, TrainRequest& request) {
  ResnetOptions& resnet = request.config.resnet;
  line.group("Checkpoints");
  line.option("--checkpoint-dir", "DIR", "Save the run here after each epoch",
              text_into(request.checkpoint_dir));
  line.flag("--resume", "Go on from the last epoch that was saved there", request.resume);
  line.option("--edition", "N", "1 for the defaults of halp 0.1, to repeat a run that it stored",
              count_into(request.config.edition));
  line.flag("--resnet-save-ckpt", "Save ResNet at chosen epochs. Milestones default to 150,250",
            resnet.save);
  line.option("--resnet-save-ckpt-epochs", "N,N...", "Save after these epochs (default 1, 300 and the last)",
              into(resnet.save_epochs, parse_counts));
  line.option("--resnet-save-ckpt-path", "DIR", "Where to save and to load (default ./)",
              text_into(resnet.folder));
  line.flag("--resnet-load-ckpt", "Start from a saved ResNet, with any solver and format",
            resnet.load);
  line.option("--resnet-load-ckpt-epoch-id", "N", "The saved epoch to load",
              [&resnet](const std::string& text) { resnet.load_epoch = parse_count(text, 0); });
  line.flag("--resnet-fine-tune", "Train only ResNet's last layer", resnet.fine_tune);
}

}  // namespace

TrainFlags::TrainFlags() : line_("train", "Train a model with SGD, SVRG or HALP in any format") {
  TrainConfig& config = request_.config;
  add_problem_flags(line_, config);
  add_data_file_flags(line_, config.data.file);
  add_solver_flags(line_, config);
  add_precision_flags(line_, config);
  add_output_flags(line_, request_);
  add_checkpoint_flags(line_, request_);

  line_.group("Device");
  line_.option("--device", "D", "cpu (default) or cuda", choice_into(device_, device_names));
  line_.flag("--cuda", "Short for --device cuda", cuda_);
  line_.option("--threads", "N", "CPU threads (default: all cores). Changes no result",
               [&config](const std::string& text) {
                 config.threads = static_cast<int>(std::min(parse_count(text), 1U << 30));
               });
}

std::optional<TrainRequest> TrainFlags::parse(std::span<const std::string> arguments) {
  if (!line_.parse(arguments)) return std::nullopt;

  TrainConfig& config = request_.config;
  if (cuda_ && device_ == Device::cpu) throw InputError("--cuda contradicts --device cpu");
  config.device = cuda_ ? Device::cuda : device_.value_or(Device::cpu);
  if (request_.json && request_.log_steps) {
    throw InputError("--json and --log-steps both write to standard output: choose one");
  }
  if (request_.resume && !request_.checkpoint_dir)
    throw InputError("--resume needs --checkpoint-dir");
  config.solver.step_accuracy = request_.log_steps;
  return request_;
}

std::optional<TrainRequest> parse_train_flags(std::span<const std::string> arguments) {
  return TrainFlags().parse(arguments);
}

}  // namespace halp::cli
