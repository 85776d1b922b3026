// halp minbits
#include <fmt/format.h>

#include <csignal>

#include "commands.hpp"
#include "minbits_report.hpp"
#include "support/stop_signal.hpp"

namespace halp::cli {

using namespace sweep;

Status minbits_command(std::span<const std::string> arguments) {
  std::optional<MinbitsRequest> parsed = parse_minbits_flags(arguments);
  if (!parsed) return Status::done;
  MinbitsRequest& request = *parsed;
  Trials trials(request, question_json(request));
  if (request.per_layer) request.parts = parts_to_search(request);

  catch_stop_signals({SIGINT, SIGTERM, SIGHUP});
  const RecipeTrial trial = std::bind_front(&Trials::reach, &trials);
  SearchReport report{request, trials.tried()};
  if (request.per_layer) {
    report.found =
        search_layers(request.space, request.parts, request.seeds, request.fresh_seeds, trial);
  } else {
    report.found.single = search_single(request.space, request.seeds, trial);
  }
  trials.finish(search_json(report, /*with_runs=*/false));
  fmt::print("{}", request.json ? search_json(report, /*with_runs=*/true) : search_text(report));
  return done_if(report.answer().has_value());
}

}  // namespace halp::cli
