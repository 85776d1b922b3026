// The table of a run's options. A new option is a field of RunSpec, one row here, and the code that
// uses the field. A plain row is safe: once set, the option is recorded in the trace, must agree on
// resuming, is part of a sweep's run id and is restored by the audit.
#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/names.hpp"
#include "option_values.hpp"

#define FIELD(member) (+[](RunSpec & spec) -> auto& { return spec.member; })

namespace halp {
namespace option_values {
namespace {

/// Builds the table. Each method after add() changes the row that was added last.
class Table {
 public:
  /// The heading of the rows that follow, and what ignores all of them.
  void group(const char* heading, unsigned ignored_by = 0) { group_ = {heading, ignored_by}; }

  /// `names` is such as "n_epochs", or with an alias "n_epochs,e".
  Table& add(const std::string& names, Option option, std::string help) {
    std::vector<std::string> parts = split(names, ',');
    parts.resize(2);
    std::tie(option.name, option.alias) = std::tie(parts[0], parts[1]);
    std::tie(option.group, option.ignored_by) = group_;
    option.help = std::move(help);
    rows.push_back(std::move(option));
    return *this;
  }

  Table& ignored_by(unsigned uses) {
    return set(&Option::ignored_by, rows.back().ignored_by | uses);
  }
  Table& changes_data() { return set(&Option::ignored_by, rows.back().ignored_by & ~loading); }
  Table& not_for_sweeps() { return set(&Option::sweepable, false).unrecorded(); }
  Table& opposite(const char* name) { return set(&Option::opposite, name); }

  /// A trace records it even at its default.
  Table& always() { return set(&Option::always_recorded, true); }
  /// It says only where or how fast the run goes, or other options record its whole effect.
  Table& unrecorded() { return set(&Option::record, nullptr); }
  /// A trace records it just where this holds.
  Table& only_if(bool (*holds)(const RunSpec&)) {
    return as([holds, record = rows.back().record](const RunSpec& run) {
      return holds(run) ? record(run) : OptionValue();
    });
  }
  /// A trace records what came of it.
  Table& as(std::function<OptionValue(const RunSpec&)> used) {
    return set(&Option::record, std::move(used)).always();
  }

  std::vector<Option> rows;

 private:
  template <class T, class Value>
  Table& set(T Option::*member, Value value) {
    rows.back().*member = std::move(value);
    return *this;
  }

  std::pair<std::string, unsigned> group_;
};

using Run = const RunSpec&;

void add_problem(Table& t) {
  const auto model = [](const std::string& name) {
    return is_onnx_file(name) ? name : std::string(find_model(name).name);
  };
  static constexpr Choices<Prediction, 2> loss_names{"loss", {"cross_entropy", "mse"}};
  t.group("Model and data");
  t.add("model", parsed(FIELD(model), model, Type::model, "NAME"),
        "logreg, linreg, mlp, lenet, resnet, lstm, transformer, or the path of a FILE.onnx")
      .as([](Run run) {
        return run.onnx ? value_of(std::filesystem::path(run.model)) : value_of(run.model);
      });
  t.add("loss", choice(FIELD(loss), loss_names, "NAME"),
        "Of your own model: cross_entropy (default) or mse, as in PyTorch");
  t.add("freeze", text(FIELD(freeze), "NAME,...", Type::names),
        "Weights or layers of your own model that are not to be trained");
  t.add("hidden", parsed(FIELD(hidden), parse_counts, Type::integers, "N,N..."),
        "Widths of the hidden layers of mlp (default 256,128)");
  t.add("dataset", text(FIELD(data.name), "NAME", Type::dataset),
        "mnist, fashion-mnist, cifar10, conll2000, tiny-shakespeare, synthetic, or the path of a "
        "CSV, TSV, LIBSVM, npz or text file")
      .as([](Run run) { return value_of(std::filesystem::path(run.data.name)); });
  t.add("data_dir", text(FIELD(data.directory), "DIR", Type::path),
        "Holds the data sets (default $HALP_DATA_DIR, or ~/.cache/halp)")
      .unrecorded();
  t.add("n_classes,c", count(FIELD(data.classes)),
        "The model's outputs (default: the data's classes)");
  t.add("train_limit", count(FIELD(data.train_limit)),
        "Use only N training examples: the first, or of shuffled data of your own a sample")
      .unrecorded();
  t.add("test_limit", count(FIELD(data.test_limit)), "The same for the test examples").unrecorded();
  t.add("shuffle", flag(FIELD(shuffle)),
        "Shuffle the examples once, and the batches in every epoch (default for your own data and "
        "for text)")
      .as([](Run run) { return run.solver.shuffle; })
      .opposite("no_shuffle");
  t.add("no_shuffle", flag(FIELD(shuffle), false), "Keep the examples in order").unrecorded();
  t.add("init_weights", text(FIELD(init_weights), "FILE", Type::path),
        "Start from these weights: safetensors, in PyTorch's names and layouts")
      .ignored_by(resuming | naming | auditing);  // Their checksum stands for the file.

  const auto gpt = [](Run run) { return run.model == "transformer"; };
  t.group("Transformer");
  t.add("context", count(FIELD(data.context)), "Characters in a passage").only_if(gpt);
  t.add("width", count(FIELD(transformer.width)), "Numbers for each character").only_if(gpt);
  t.add("depth", count(FIELD(transformer.depth)), "Blocks").only_if(gpt);
  t.add("heads", count(FIELD(transformer.heads)), "Heads of each attention").only_if(gpt);
  t.add("dropout", number(FIELD(transformer.dropout), parse_non_negative),
        "The share of values to drop in training")
      .only_if(gpt);

  const auto made_up = [](Run run) { return run.data.name == "synthetic"; };
  t.group("Synthetic data");
  t.add("samples", count(FIELD(data.synthetic.samples)), "Training examples").only_if(made_up);
  t.add("features", count(FIELD(data.synthetic.features)), "Length of an input").only_if(made_up);
  t.add("condition_number", number(FIELD(data.synthetic.condition_number), parse_positive),
        "Of the least-squares Hessian")
      .only_if(made_up);
  t.add("noise", number(FIELD(data.synthetic.noise), parse_non_negative),
        "Standard deviation of the targets' noise")
      .only_if(made_up);
  t.add("data_seed", parsed(FIELD(data.synthetic.seed), parse_seed, Type::integer, "S"),
        "Picks the problem")
      .only_if(made_up);
}

void add_own_data(Table& t) {
  const auto base = [](const std::string& text) {
    return Choices<std::size_t, 2>{"index base", {"0", "1"}}.parse(text);
  };
  t.group("Your own data");
  t.add("standardize", flag(FIELD(data.file.standardize)),
        "Give each feature mean 0 and variance 1 on the training examples");
  t.add("sparse", choice(FIELD(sparse), header_names, "yes|no", {}, Type::answer),
        "Hold only the nonzeros of LIBSVM (default: if they are few)")
      .ignored_by(resuming | auditing);  // What came of it is recorded too.
  // The checksum is of the numbers that a file gave, however they were spelt.
  t.group("Your own data", resuming);
  t.add("label_column", text(FIELD(data.file.label_column), "COLUMN", Type::name),
        "A name, or a number from 1 (default: one named label, target, class or y, else the last)");
  t.add("ignore_columns", text(FIELD(data.file.ignore_columns), "COLUMN,...", Type::names),
        "Names, numbers or ranges such as 3-5");
  t.add("keep_columns", text(FIELD(data.file.keep_columns), "COLUMN,...", Type::names),
        "Features that only look like row numbers or ids");
  t.add("test_data", text(FIELD(data.file.test_data), "FILE", Type::path),
        "Test on this file, instead of on a split");
  t.add("test_fraction", number(FIELD(data.file.test_fraction), parse_non_negative),
        "The share of the examples to hold out (default 0.2; of a text, 0.1)");
  t.add("split_seed", parsed(FIELD(data.file.split_seed), parse_seed, Type::integer, "S"),
        "Picks the examples that are held out (default 0)");
  t.add("text_labels", flag(FIELD(data.file.text_labels)),
        "Take each spelling of a label, such as NA or 1.5, for a class");
  t.add("data_format", choice(FIELD(data.file.format), data_format_names, "F"),
        "csv (with any delimiter), libsvm or npz (default: as found)");
  t.add("delimiter", choice(FIELD(data.file.delimiter), delimiter_names, "D", parse_delimiter),
        "comma, semicolon, tab, pipe or space (default: as found)");
  t.add("decimal", choice(FIELD(data.file.decimal), decimal_mark_names, "MARK", parse_decimal_mark),
        "point or comma; allows grouped thousands (default: as found)");
  t.add("header", choice(FIELD(data.file.header), header_names, "yes|no", {}, Type::answer),
        "Whether the first row names the columns (default: as found)");
  t.add("skip_lines", count(FIELD(data.file.skip_lines), 0),
        "The lines above the table (default: as found)");
  t.add("index_base", parsed(FIELD(data.file.index_base), base, Type::integer, "0|1"),
        "LIBSVM's first index (default: as found)");
  t.add("encoding", text(FIELD(data.file.encoding), "NAME"),
        "Such as windows-1252 (default UTF-8)");
  t.add("arrays", text(FIELD(data.file.arrays), "X,Y[,X,Y]", Type::name),
        "An npz's training and test arrays (default: by their names)");
}

void add_solver(Table& t) {
  const auto name = [](const SolverChoice& solver) { return OptionValue(solver.name); };
  t.group("Solver", loading);
  t.add("solver", parsed(FIELD(solver.solver), find_solver, Type::text, "NAME", name),
        "sgd, svrg, lp-sgd, lp-svrg, bc-sgd, bc-svrg or halp")
      .always();
  t.add("n_epochs,e", count(FIELD(solver.epochs)), "Epochs").always().ignored_by(resuming | naming);
  t.add("batch_size,bs", count(FIELD(data.batch_size)), "Examples in a step")
      .always()
      .changes_data();
  t.add("alpha,a", or_auto(number(FIELD(solver.learning_rate), parse_positive), FIELD(auto_alpha)),
        "Learning rate, or `auto` for a solver that tunes itself")
      .as([](Run run) {
        const auto& automatic = run.solver.automatic;
        return automatic && !automatic->step ? OptionValue("auto") : run.solver.learning_rate;
      });
  t.add("lr_milestones",
        parsed(FIELD(solver.lr_milestones), parse_counts, Type::integers, "N,N..."),
        "Multiply the learning rate by --lr-gamma after these epochs")
      .always();
  t.add("lr_gamma", number(FIELD(solver.lr_gamma), parse_positive), "The factor at each milestone")
      .only_if([](Run run) { return !run.solver.lr_milestones.empty(); });
  t.add("lr_schedule", choice(FIELD(solver.lr_schedule), lr_schedule_names, "S"),
        "constant, or cosine for a rate that falls to 0");
  t.add("cosine_epochs", count(FIELD(solver.cosine_epochs)),
        "The epochs until it is 0 (default: all the run's)");
  t.add("warmup_steps", count(FIELD(solver.warmup_steps), 0),
        "Raise the rate linearly over the first N steps");
  t.add("clip_grad_norm", number(FIELD(solver.clip_grad_norm), parse_positive),
        "Shorten any gradient that is longer than X");
  const auto adamw = [](Run run) { return run.solver.optimizer == Optimizer::adamw; };
  t.add("optimizer", choice(FIELD(solver.optimizer), optimizer_names, "NAME"), "momentum or adamw");
  t.add("adam_beta1", number(FIELD(solver.adam.beta1), parse_non_negative),
        "AdamW's decay of the gradient's mean")
      .only_if(adamw);
  t.add("adam_beta2", number(FIELD(solver.adam.beta2), parse_non_negative),
        "The same for its square")
      .only_if(adamw);
  t.add("adam_epsilon", number(FIELD(solver.adam.epsilon), parse_positive),
        "Added to the root of that")
      .only_if(adamw);
  t.add("momentum,m", number(FIELD(solver.momentum), parse_non_negative), "Momentum").always();
  t.add("reg", number(FIELD(solver.weight_decay), parse_non_negative),
        "Weight decay: a penalty in the loss, or under adamw decoupled from it")
      .always();
  t.add("T", or_auto(count(FIELD(solver.period)), FIELD(auto_period)),
        "Steps between recenterings (default: one epoch), or `auto`");
  t.add("tolerance", number(FIELD(solver.tolerance), parse_non_negative),
        "Stop once the full gradient's norm, in fp64, is X or less")
      .ignored_by(resuming | auditing);
  t.add("seed,s", count(FIELD(solver.seed), 0), "For weights, shuffling and stochastic rounding")
      .always();
  t.add("on_site_compute", flag(FIELD(solver.on_site)),
        "Recompute centres at each step instead of caching them")
      .always()
      .ignored_by(resuming);
  t.add("cache_limit", parsed(FIELD(cache_limit_bytes), parse_bytes, Type::number_or_text, "SIZE"),
        "Compute on site if the cache needs more (default: 3/4 of free memory)")
      .ignored_by(resuming | naming | auditing);
}

void add_formats(Table& t) {
  const auto add_overrides = [](RunSpec& spec, const std::string& text) {
    std::ranges::move(parse_layer_overrides(text), std::back_inserter(spec.precision.layers));
  };
  t.group("Formats", loading);
  t.add("format", parsed(FIELD(precision.format), FormatChoice::parse, Type::text, "F"),
        "Working format (default fp16 for lp-* and bc-*, else fp32)")
      .as([](Run run) { return recorded_format(run, {}); });
  for (const Role role : all_roles) {
    const auto set = [role](RunSpec& spec, const std::string& text) {
      spec.precision.role_formats.at(static_cast<std::size_t>(role)) = FormatChoice::parse(text);
    };
    t.add(fmt::format("{}_format", role_names.name(role)), {Type::text, "F", set},
          fmt::format("Format of the {} tensors alone", role_names.name(role)))
        .as([role](Run run) { return recorded_format(run, role); });
  }
  t.add("layer", {Type::overrides, "NAMES[:ROLE]=F", add_overrides},
        "An override, such as first,last=fp16 or fc2:gradient=e5m2/stoc. Repeatable")
      .as([](Run run) { return layer_overrides_text(run.precision.layers); })
      .only_if([](Run run) { return !run.precision.layers.empty(); });
  t.add("bias", parsed(FIELD(precision.bias), parse_integer, Type::integer, "N"),
        "Exponent bias of --format (default: its own)")
      .unrecorded();
  t.add("flush_to_zero", flag(FIELD(precision.flush_to_zero)),
        "Make subnormal results zero, in every working format");
  t.add("saturate", flag(FIELD(precision.saturate)),
        "Clamp instead of overflowing, even inputs or a blow-up")
      .as(records_saturate);
  t.add("scaling", choice(FIELD(precision.scaling), scaling_names, "S"),
        "Power-of-two scales: tensor (default for bc-* and intB) or none")
      .as([](Run run) { return std::string(scaling_names.name(run.solver.precision.scaling)); });
}

void add_rounding(Table& t) {
  t.group("Rounding", loading);
  t.add("rounding", {Type::text, "R", set_rounding},
        "near (default), away, zero, up, down, odd, stoc, stoc-aN (or b, c), or void for none")
      .as([](Run run) {
        return run.precision.no_rounding ? "void" : rounding_name(run.solver.precision.rounding);
      });
  for (const Role role : all_roles) {
    const auto i = static_cast<std::size_t>(role);
    const auto set = [i](RunSpec& spec, const std::string& text) {
      spec.precision.role_roundings.at(i) = parse_rounding(text);
    };
    t.add(fmt::format("{}_rounding", role_names.name(role)), {Type::text, "R", set},
          fmt::format("Rounding of the {} tensors alone", role_names.name(role)))
        .as([i, role](Run run) {
          const std::string used = rounding_name(run.solver.precision[role].rounding);
          return run.precision.role_roundings.at(i) ? used : OptionValue();
        });
  }
  t.add("random_bits", parsed(FIELD(precision.random_bits), parse_integer, Type::integer, "N"),
        "Give stoc only N random bits")
      .unrecorded();
  t.add("stoc_variant", choice(FIELD(precision.stoc_variant), stochastic_variant_names, "V"),
        "P3109's rule for those bits: A, B or C (default)")
      .unrecorded();

  t.group("Sums in matrix products", loading);
  t.add("accumulate", parsed(FIELD(precision.accumulation), parse_accumulation, Type::text, "A"),
        "fp32 (default), fp64, any format, or a GPU such as a100, h100 or b200")
      .as([](Run run) { return accumulation_name(run.solver.precision.accumulation); });
  t.add("accumulate_rounding",
        parsed(FIELD(precision.accumulate_rounding), parse_rounding, Type::text, "R"),
        "Rounding of each partial sum (default near)")
      .unrecorded();
  t.add("accumulate_chunk", count(FIELD(precision.accumulate_chunk)),
        "Sum each N terms apart, then add those sums")
      .unrecorded();
  t.add("accumulate_unfused", flag(FIELD(precision.accumulate_unfused)),
        "Round each product before it is added")
      .unrecorded();
}

void add_recipes(Table& t) {
  const auto scaling = [](Run run) { return run.solver.loss_scaling.value_or(LossScaling()); };
  const auto dynamic = [](Run run) {
    return run.solver.loss_scaling && run.solver.loss_scaling->dynamic;
  };
  t.group("Mixed precision, for SGD and SVRG", loading);
  t.add("master_weights", flag(FIELD(precision.master_weights)),
        "Keep weights and momenta in --center-format; round a copy for each step");
  t.add("loss_scale", {Type::number_or_text, "X", set_loss_scale},
        "Multiply the loss by X, or `dynamic` to find X as GradScaler does")
      .as([=](Run run) { return dynamic(run) ? OptionValue("dynamic") : scaling(run).scale; })
      .only_if([](Run run) { return run.solver.loss_scaling.has_value(); });
  t.add("loss_scale_init", number(FIELD(precision.loss_scale_init), parse_positive),
        "The first dynamic scale (default 65536)")
      .as([=](Run run) { return scaling(run).scale; })
      .only_if(dynamic);
  t.add("loss_scale_interval", count(FIELD(precision.loss_scale_interval)),
        "Double it after N steps without overflow (default 2000)")
      .as([=](Run run) { return value_of(scaling(run).interval); })
      .only_if(dynamic);

  t.group("The fixed-point solvers of 2018: halp, lp-svrg or lp-sgd, with --format intB", loading);
  t.add("mu", number(FIELD(precision.mu), parse_positive),
        "Strong convexity, which sets the step (default with --paper: 0.1)")
      .as([](Run run) { return run.solver.fixed_point->mu; })
      .only_if([](Run run) { return run.solver.fixed_point && !run.solver.fixed_point->step; });
  t.add("fixed_step", number(FIELD(precision.fixed_step), parse_positive),
        "The step of lp-* (default: from mu and the first full gradient)");

  t.group("Centre and checks", loading);
  t.add("center_format", parsed(FIELD(precision.center), parse_format, Type::text, "F"),
        "Centre and recentering pass: fp32 (default) or fp64")
      .as([](Run run) { return format_name(run.solver.precision.center); });
  t.add("delta_rule", choice(FIELD(precision.delta_rule), delta_rule_names, "R"),
        "stable (default) or subtract")
      .as([](Run run) {
        return std::string(delta_rule_names.name(run.solver.precision.delta_rule));
      });
  t.add("paper", flag(FIELD(solver.paper)), "Use the original simulator's numerics")
      .always()
      .changes_data();
  t.add("check_representable", flag(FIELD(solver.check_representable)),
        "Verify that each step's tensors hold only working values")
      .always()
      .ignored_by(resuming);
  t.add("float_debug", flag(FIELD(float_debug)), "Three batches and T = 3. Needs --rounding near")
      .always()
      .changes_data()
      .ignored_by(auditing);
  t.add("double_debug", flag(FIELD(double_debug)), "The same in fp64. Needs --rounding void")
      .always()
      .changes_data()
      .ignored_by(auditing);
}

void add_output(Table& t) {
  t.group("Output", loading | resuming);
  t.add("trace", text(FIELD(output.trace), "FILE", Type::path), "Write an HDF5 trace")
      .not_for_sweeps();
  t.add("trace_snapshots", flag(FIELD(output.watch.snapshots)),
        "Add each centre, delta and gradient to it, for halp audit. Arrays are saved beside it")
      .unrecorded();
  t.add("error_budget", flag(FIELD(output.watch.error_budget)),
        "Add the gradient's error, split into sampling and rounding")
      .unrecorded();
  t.add("trace_every", count(FIELD(output.watch.every)), "Take those two at every Nth recentering")
      .unrecorded();
  t.add("save_weights", text(FIELD(output.weights), "FILE", Type::path),
        "Write the last weights: safetensors, in PyTorch's names and layouts")
      .not_for_sweeps();
  t.add("force", flag(FIELD(output.force)), "Replace a trace, weights or checkpoints that exist")
      .not_for_sweeps();
  t.add("full_grad_norm", flag(FIELD(solver.full_gradient_norm)),
        "Report the objective's gradient norm, in fp64, after each epoch")
      .always();
  t.add("train_accuracy", flag(FIELD(solver.train_accuracy)),
        "Report the accuracy on the training set after each epoch");
  t.add("json", flag(FIELD(output.json)), "Print one JSON object for each epoch").not_for_sweeps();
  t.add("log_steps", flag(FIELD(output.log_steps)), "Print the original simulator's log lines")
      .not_for_sweeps();

  t.group("Checkpoints");
  t.add("checkpoint_dir", text(FIELD(output.checkpoint_dir), "DIR", Type::path),
        "Save the run here after each epoch")
      .not_for_sweeps();
  t.add("resume", flag(FIELD(output.resume)), "Go on from the last epoch that was saved there")
      .not_for_sweeps();
  t.add("edition", parsed(FIELD(edition), parse_integer, Type::integer, "N"),
        "1 for the defaults of halp 0.1, to repeat a run that it stored")
      .only_if([](Run run) { return run.edition > 1; });
  t.add("resnet_save_ckpt", flag(FIELD(resnet.save)),
        "Save ResNet at chosen epochs. Milestones default to 150,250")
      .unrecorded();
  t.add("resnet_save_ckpt_epochs",
        parsed(FIELD(resnet.save_epochs), parse_counts, Type::integers, "N,N..."),
        "Save after these epochs (default 1, 300 and the last)")
      .only_if([](Run run) { return run.resnet.save; })
      .ignored_by(resuming | auditing);
  t.add("resnet_save_ckpt_path", text(FIELD(resnet.folder), "DIR", Type::path),
        "Where to save and to load (default ./)")
      .unrecorded();
  t.add("resnet_load_ckpt", flag(FIELD(resnet.load)),
        "Start from a saved ResNet, with any solver and format")
      .unrecorded();
  t.add("resnet_load_ckpt_epoch_id", count(FIELD(resnet.load_epoch), 0), "The saved epoch to load")
      .only_if([](Run run) { return run.resnet.load; })
      .ignored_by(auditing);
  t.add("resnet_fine_tune", flag(FIELD(resnet.fine_tune)), "Train only ResNet's last layer");

  const auto use_cuda = [](RunSpec& spec, const std::string&) { spec.device = Device::cuda; };
  const auto threads = [](RunSpec& spec, const std::string& text) {
    spec.threads = static_cast<int>(std::min(parse_count(text), 1U << 30));
  };
  t.group("Device", loading | resuming | auditing);
  t.add("device", choice(FIELD(device), device_names, "D"), "cpu or cuda").always();
  t.add("cuda", {Type::flag, "", use_cuda}, "Short for --device cuda");
  t.add("threads", {Type::integer, "N", threads},
        "CPU threads (default: all cores). Changes no result");
}

}  // namespace
}  // namespace option_values

std::span<const Option> run_options() {
  static const std::vector<Option> table = [] {
    using namespace option_values;
    Table t;
    for (const auto add : {add_problem, add_own_data, add_solver, add_formats, add_rounding,
                           add_recipes, add_output}) {
      add(t);
    }
    return std::move(t.rows);
  }();
  return table;
}

}  // namespace halp
