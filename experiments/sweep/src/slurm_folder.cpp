#include "slurm_folder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <fstream>

#include "halp/emu/error.hpp"

namespace halp::sweep::slurm {
namespace {

namespace fs = std::filesystem;

// Paths reach the script as arguments and labels through a file, so neither is ever read as code.
constexpr std::string_view job_script = R"(#!/bin/sh
# Arguments: the halp program, the sweep's folder and, for an array, the file of its runs.
if [ $# -eq 2 ]; then
  exec "$1" slurm-job "$2"
fi
exec "$1" slurm-job "$2" "$3" "$SLURM_ARRAY_TASK_ID" \
  "${SLURM_CPUS_PER_TASK:-${SLURM_CPUS_ON_NODE:-1}}"
)";

/// Writes the job script under a name of its own, by which squeue tells that job from all others.
fs::path write_script(const fs::path& folder) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  fs::path script = folder / fmt::format("job-{}.sh", now.count());
  write_file(script, job_script);
  return script;
}

/// In the name of a log, sbatch expands %a and its kin, unless there is a backslash anywhere.
bool takes_patterns(const fs::path& folder) {
  return folder.native().find('\\') == std::string::npos;
}

/// Tasks that cannot have a log each share one.
std::string log_name(const fs::path& array, const std::string& index) {
  return (takes_patterns(array) ? index : "all") + ".log";
}

std::string output_option(const fs::path& folder, const std::string& name) {
  const char special = takes_patterns(folder) ? '%' : '\\';
  std::string option = "--output=";
  for (const char c : folder.native()) option.append(c == special ? 2 : 1, c);
  return option + '/' + name;
}

}  // namespace

Folder::Folder(const fs::path& out) : out_(fs::canonical(out)), path_(out_ / "slurm") {
  fs::create_directory(path_);
  lock_ = lock_file(path_ / "lock", true);
  choose_cluster();

  std::map<std::size_t, fs::path> arrays;
  for (const fs::path& entry : fs::directory_iterator(path_)) {
    const std::size_t number = std::strtoul(entry.filename().c_str(), nullptr, 10);
    if (entry.filename() == std::to_string(number)) arrays[number] = entry;
  }
  for (const auto& [number, array] : arrays) {
    arrays_ = number;
    if (const auto id = id_of(array)) remember(array, *id, load_plan(array / "runs.jsonl").runs);
  }
}

void Folder::choose_cluster() {
  const fs::path record = path_ / "cluster";
  Cluster last;
  std::getline(std::ifstream(record), last.name);
  if (last.name == cluster_.name) return;
  const auto has_jobs = [this](const Cluster& cluster) {
    return !std::ranges::all_of(cluster.find_jobs(job_name()),
                                [](const auto& job) { return job.second.has_ended(); });
  };
  if (fs::exists(path_ / "1") && has_jobs(last)) {
    cluster_ = last;
  } else {
    cluster_.find_jobs(job_name());  // A misspelt name is refused before it is recorded.
    write_file(record, cluster_.name + '\n');
  }
}

std::optional<std::string> Folder::id_of(const fs::path& array) const {
  if (std::string id; std::ifstream(array / "job-id") >> id) return id;
  // Either sbatch refused it, or its answer was lost.
  for (const fs::path& file : fs::directory_iterator(array)) {
    if (file.extension() != ".sh") continue;
    std::optional<std::string> id = cluster_.find_by_script(job_name(), file);
    if (id) write_file(array / "job-id", *id + '\n');
    return id;
  }
  return std::nullopt;
}

std::string Folder::job_name() const {
  std::string name = out_.filename().string().substr(0, 24);
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  std::uint32_t hash = 2166136261U;  // FNV-1a, which tells folders of one name apart.
  for (const unsigned char c : out_.native()) hash = (hash ^ c) * 16777619U;
  return fmt::format("halp-{}-{:08x}", name, hash);
}

std::string Folder::submit_array(std::vector<PlannedRun> runs, std::size_t most_at_once,
                                 std::vector<std::string> options) {
  const fs::path array = path_ / std::to_string(++arrays_);
  const Plan plan{job_name(), std::move(runs)};
  fs::create_directory(array);
  save_plan(array / "runs.jsonl", plan);
  options.push_back(fmt::format("--array=0-{}{}", plan.runs.size() - 1,
                                most_at_once > 0 ? fmt::format("%{}", most_at_once) : ""));
  options.push_back(output_option(array, log_name(array, "%a")));
  std::string id =
      submit_job(std::move(options), write_script(array), {out_, array / "runs.jsonl"});
  write_file(array / "job-id", id + '\n');
  remember(array, id, plan.runs);
  return id;
}

void Folder::submit_gathering(std::vector<std::string> options) const {
  options.push_back(output_option(path_, "gather.log"));
  const fs::path script = write_script(path_);
  submit_job(std::move(options), script, {out_});
  fs::remove(script);  // Slurm has a copy.
}

std::string Folder::submit_job(std::vector<std::string> options, const fs::path& script,
                               const std::vector<std::string>& arguments) const {
  // Of two options of one name, sbatch takes the later.
  options.insert(options.begin(), {"--nodes=1", "--ntasks=1", "--requeue", "--open-mode=append"});
  options.insert(options.end(),
                 {"--job-name=" + job_name(), script, fs::read_symlink("/proc/self/exe")});
  options.insert(options.end(), arguments.begin(), arguments.end());
  try {
    return cluster_.submit(std::move(options));
  } catch (const InputError& error) {
    // A busy controller can take a job, and answer only after sbatch has given up.
    std::optional<std::string> id;
    try {
      id = cluster_.find_by_script(job_name(), script);
    } catch (const InputError&) {
      throw InputError(fmt::format(
          "{}\nSlurm may have taken the job all the same. Repeat the command, which looks for it "
          "before it submits another",
          error.what()));
    }
    if (!id) throw;
    return *id;
  }
}

void Folder::remember(const fs::path& array, const std::string& id,
                      std::span<const PlannedRun> runs) {
  for (std::size_t i = 0; i < runs.size(); ++i) {
    tasks_.emplace(runs[i].id, Task{fmt::format("{}_{}", id, i), runs[i].epochs,
                                    array / log_name(array, std::to_string(i))});
  }
}

std::vector<Task> Folder::tasks_for(const PlannedRun& run) const {
  std::vector<Task> tasks;
  for (auto [entry, end] = tasks_.equal_range(run.id); entry != end; ++entry) {
    if (entry->second.epochs >= run.epochs) tasks.insert(tasks.begin(), entry->second);
  }
  return tasks;
}

}  // namespace halp::sweep::slurm
