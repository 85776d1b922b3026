// halp data fetch
#include <fmt/format.h>

#include <csignal>
#include <cstdio>

#include "command_line.hpp"
#include "commands.hpp"
#include "halp/emu/choice.hpp"
#include "halp/emu/error.hpp"
#include "halp/experiments/dataset.hpp"
#include "halp/experiments/fetch.hpp"
#include "support/progress.hpp"
#include "support/stop_signal.hpp"

namespace halp::cli {
namespace {

/// Reports on standard error, and lets Ctrl-C end the fetch with its temporary files removed. The
/// same signal again ends the program at once.
class FetchReport final : public FetchObserver {
 public:
  FetchReport() {
    catch_stop_signals({SIGINT, SIGTERM, SIGHUP});
    // These become errors of the write that caused them, and so unwind the stack.
    for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  }

 private:
  void on_download(std::string_view url) override {
    bar_.emplace();
    fmt::print(stderr, "downloading {}\n", url);
  }
  void on_progress(std::uint64_t bytes, std::uint64_t total) override {
    if (!bar_ || !bar_->is_due()) return;
    const double done_mb = static_cast<double>(bytes) / 1e6;
    const double total_mb = static_cast<double>(total) / 1e6;
    bar_->show(fmt::format("{:.1f} of {:.1f} MB", done_mb, total_mb), done_mb, total_mb);
  }
  void on_retry(std::string_view cause, std::chrono::milliseconds pause) override {
    bar_.reset();
    const double seconds = std::chrono::duration<double>(pause).count();
    fmt::print(stderr, "halp: warning: {}; trying {}\n", cause,
               seconds > 0 ? fmt::format("again in {} s", seconds) : "another server");
  }
  void on_file(const std::filesystem::path& path, bool downloaded) override {
    bar_.reset();
    fmt::print(stderr, "verified {}{}\n", path.string(), downloaded ? "" : " (already there)");
  }
  bool should_stop() override { return stop_signalled(); }

  std::optional<ProgressBar> bar_;
};

Status fetch_command(std::span<const std::string> arguments) {
  const std::string choices = "mnist, fashion-mnist, cifar10, conll2000 or tiny-shakespeare";
  FetchOptions options{.directory = default_data_directory()};
  std::vector<std::string> names;
  CommandLine line("data fetch", "Download and verify a data set, and print its folder");
  line.operands("NAME", choices, names);
  line.option("--data-dir", "DIR", "Holds the data sets (default $HALP_DATA_DIR, or ~/.cache/halp)",
              [&](const std::string& text) { options.directory = text; });
  line.option("--mirror", "URL", "An http, https or file URL of a folder with the same downloads",
              [&](const std::string& text) { options.mirror = text; });
  if (!line.parse(arguments)) return Status::done;
  if (names.empty()) throw InputError(fmt::format("name the data set to fetch: {}", choices));
  if (names.size() > 1) throw InputError(fmt::format("unexpected argument '{}'", names[1]));
  if (lower_case(names[0]) == "synthetic") {
    throw InputError("synthetic data is made anew by each run, so there is nothing to fetch");
  }

  const DataSource& source = find_source(names[0]);
  try {
    FetchReport report;
    fetch(source, options, report);
  } catch (const FetchStopped&) {
    fmt::print(stderr,
               "halp: stopped. The same command fetches the files that are still missing\n");
    return Status::failed;
  }
  fmt::print("{}\n", (options.directory / source.folder).string());
  return Status::done;
}

}  // namespace

Status data_command(std::span<const std::string> arguments) {
  const std::string usage = "halp data fetch NAME [--data-dir DIR] [--mirror URL]";
  if (arguments.empty()) throw InputError(fmt::format("usage: {}", usage));
  if (arguments[0] == "--help" || arguments[0] == "-h") return fetch_command(arguments);
  if (arguments[0] != "fetch") {
    throw InputError(fmt::format("unknown action '{}'. Usage: {}", arguments[0], usage));
  }
  return fetch_command(arguments.subspan(1));
}

}  // namespace halp::cli
