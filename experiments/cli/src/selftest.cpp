// halp selftest
#include "halp/experiments/selftest.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <functional>

#include "command_line.hpp"
#include "commands.hpp"
#include "halp/emu/names.hpp"
#include "run/options.hpp"

namespace halp::cli {
namespace {

constexpr std::array<std::string_view, 6> models{"logreg", "linreg", "mlp",
                                                 "lenet",  "lstm",   "resnet"};
constexpr std::array solvers{"sgd", "svrg", "lp-sgd", "lp-svrg", "bc-sgd", "bc-svrg"};
/// These differ in what the solver or a store does, which is the same for every model.
constexpr std::array recipes{"halp --format=e4m3 --rounding=stoc --center-format=fp64",
                             "halp --paper --on-site-compute",
                             "svrg --format=fp64",
                             "lp-sgd --master-weights --loss-scale=dynamic --loss-scale-init=1e7",
                             "lp-sgd --format=e4m3fn --gradient-format=e5m2 --accumulate=h100",
                             "halp --format=mxfp6_e2m3 --rounding=stoc",
                             "halp --format=int8 --mu=0.5 --rounding=stoc"};

class Checklist {
 public:
  explicit Checklist(Device device) : device_(device) {}

  void run(std::string_view part) {
    if (std::ranges::count(models, part) == 0) {
      return check(part, [&] { return check_kernels(device_, part); });
    }
    for (const std::string_view solver : solvers) {
      // Comparing ResNet's 11 million weights after each operation takes the host long.
      if (part != "resnet" || solver == "lp-sgd" || solver == "bc-svrg") train(part, solver);
    }
    if (part != "mlp") return;
    for (const char* recipe : recipes) train(part, recipe);
  }

  void tensor_cores() {
    std::vector<CoreAgreement> results;
    naming("cores", [&] { results = check_tensor_cores(); });
    if (results.empty())
      fmt::print("skipped cores: halp has no model of this GPU's tensor cores\n");
    for (const auto& [factors, model, agreement] : results) {
      const std::string name =
          fmt::format("cores, the {} model on {}", model, format_name(factors));
      if (agreement) {
        print(name, *agreement);
      } else {
        fmt::print("skipped {}: this build lacks the instruction\n", name);
      }
    }
  }

  void check(std::string_view name, const std::function<Agreement()>& work) {
    naming(name, [&] { print(name, work()); });
  }

  std::size_t checks = 0;
  std::size_t failures = 0;

 private:
  /// A fault of the device, such as a bad address, ends the test: CUDA is of no use after one.
  static void naming(std::string_view name, const std::function<void()>& work) {
    try {
      work();
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("in the check '{}', {}", name, error.what()));
    }
  }

  void print(std::string_view name, const Agreement& agreement) {
    ++checks;
    if (!agreement.failure.empty()) {
      ++failures;
      fmt::print("FAILED  {}: {}\n", name, agreement.failure);
    } else if (agreement.bounded == 0) {
      fmt::print("ok      {}: {} results equal\n", name, agreement.exact);
    } else {
      fmt::print("ok      {}: {} results equal, {} products within {:.2g} of their bounds\n", name,
                 agreement.exact, agreement.bounded, agreement.worst);
    }
    std::fflush(stdout);
  }

  void train(std::string_view model, std::string_view solver) {
    Settings settings;
    const std::string words =
        fmt::format("model={} alpha=0.001 momentum=0.9 reg=0.01 solver={}", model, solver);
    for (const std::string& word : split(words, ' ')) settings.push_back(parse_setting(word));
    RunSpec config = make_spec(settings);
    config.device = device_;
    check(fmt::format("{}, {}", model, solver), [&] { return check_training(config); });
  }

  Device device_;
};

void print_rates(Engine& engine) {
  measure_rates(engine, [](const Rate& rate) {
    fmt::print("speed   {}: {:.4g} {}, {:.0f}% of {}'s {:.4g}\n", rate.task, rate.ours, rate.unit,
               100 * rate.ours / rate.theirs, rate.peer, rate.theirs);
    std::fflush(stdout);
  });
}

void print_steps(Device device, bool quick) {
  for (const std::string_view model : step_models) {
    if (quick && model == "resnet") continue;
    for (const std::string_view solver : {"lp-sgd", "halp"}) {
      fmt::print("step    {}, {}: {:.4g} ms\n", model, solver,
                 1e3 * step_seconds(device, model, solver, quick));
      std::fflush(stdout);
    }
  }
}

}  // namespace

Status selftest_command(std::span<const std::string> arguments) {
  std::vector<std::string_view> parts = kernel_groups();
  parts.insert(parts.end(), {"lowfloat", "cores"});
  parts.insert(parts.end(), models.begin(), models.end());
  parts.insert(parts.end(), {"speed", "steps"});
  Device device = Device::cpu;
  bool cuda = false;
  bool quick = false;
  std::vector<std::string> left_out;
  std::vector<std::string> chosen;
  CommandLine line("selftest",
                   "Check a GPU against the CPU, or the CPU against the scalar reference");
  line.operands("PART...",
                fmt::format("Only these, of: {}. cores and steps run only if they are named",
                            fmt::join(parts, ", ")),
                chosen);
  line.option("--device", "D", "cpu (default) or cuda",
              [&](auto& text) { device = device_names.parse(text); });
  line.flag("--cuda", "Short for --device cuda", cuda);
  line.option("--without", "PART,...", "Leave these out",
              [&](auto& text) { left_out = split(text, ','); });
  line.flag("--quick", "Time the steps on two examples at a time, and leave out ResNet's", quick);
  if (!line.parse(arguments)) return Status::done;
  if (cuda) device = Device::cuda;
  for (std::string& word : chosen) word = parts[find_name("part", word, parts)];
  for (std::string& word : left_out) word = parts[find_name("part", word, parts)];
  if (device == Device::cpu && std::ranges::count(chosen, "cores") > 0) {
    throw InputError("the part 'cores' needs --cuda");
  }

  Engine engine(make_backend(device));
  fmt::print("{} against {}\n", engine.backend().description(),
             device == Device::cpu ? "the scalar reference" : make_cpu_backend()->description());
  for (const auto& [name, version] : engine.backend().versions())
    fmt::print("  {} {}\n", name, version);
  Checklist checklist(device);
  for (const std::string_view part : parts) {
    const bool by_default = chosen.empty() && part != "cores" && part != "steps";
    if (!by_default && std::ranges::count(chosen, part) == 0) continue;
    if (std::ranges::count(left_out, part) > 0) continue;
    if (part == "speed") {
      print_rates(engine);
    } else if (part == "steps") {
      print_steps(device, quick);
    } else if (part == "cores") {
      checklist.tensor_cores();
    } else if (part == "lowfloat") {
      if (device == Device::cpu && chosen.empty()) continue;
      checklist.check(part, [&] { return check_low_float(engine); });
    } else if (part == "resnet" && device == Device::cpu && chosen.empty()) {
      fmt::print("skipped resnet, on which the reference is slow: name it to check it\n");
    } else {
      checklist.run(part);
    }
  }
  if (checklist.checks > 0) {
    fmt::print("{} of {} checks passed\n", checklist.checks - checklist.failures, checklist.checks);
  }
  return checklist.failures == 0 ? Status::done : Status::failed;
}

}  // namespace halp::cli
