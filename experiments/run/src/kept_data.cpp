#include "kept_data.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "halp/analysis/hdf5.hpp"
#include "support/checksum.hpp"
#include "support/fork_safety.hpp"
#include "support/staged_file.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Arrays = std::vector<std::span<const double>>;

constexpr const char* description_name = "halp_data";

fs::path path_for(fs::path trace) { return trace += ".data"; }

void write(const fs::path& trace, const json& description, const Arrays& arrays) {
  hdf5::initialize();
  StagedFile staged(path_for(trace));
  {
    const ForkGuard guard;
    const hdf5::Handle access = hdf5::file_access();
    hdf5::check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18), "describe the file");
    hdf5::Handle file(H5Fcreate(staged.path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access),
                      "create the file of the run's data");
    hdf5::set_attribute(file, description_name, description.dump());
    hdf5::set_attribute(file, "arrays", std::ssize(arrays));
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      if (arrays[i].empty()) continue;
      hdf5::write_array(file, std::to_string(i), std::array<hsize_t, 1>{arrays[i].size()},
                        arrays[i]);
    }
    file.close("write the run's data");
  }
  staged.commit();
}

/// A file that was changed by hand, or is another run's, may lack anything.
auto unless_damaged(const auto& restore) try { return restore(); } catch (const json::exception&) {
  throw InputError("the data beside the trace are damaged, or are not this run's");
} catch (const std::out_of_range&) {
  throw InputError("the data beside the trace are damaged, or are not this run's");
}

Shape shape_from(const json& dims) { return example_shape(dims.get<graph::Dims>()); }

std::pair<json, Arrays> lay_out(const TracedFunction& function, std::span<const double> penalties) {
  json description{{"examples", function.examples},
                   {"linear", function.linear},
                   {"operations", json::array()},
                   {"arrays", json::array()}};
  Arrays arrays{penalties};
  for (const auto& [name, operands, numbers] : function.operations) {
    // JSON has no infinity, so the numbers go with the arrays.
    description["operations"].push_back({name, operands, numbers.empty() ? 0 : arrays.size()});
    if (!numbers.empty()) arrays.emplace_back(numbers);
  }
  for (const TracedArray& array : function.arrays) {
    description["arrays"].push_back({array.dims, array.per_example, array.exact, arrays.size()});
    arrays.insert(arrays.end(), {array.values, array.row_starts, array.columns});
  }
  for (const Parameter& parameter : function.parameters) {
    description["parameters"].push_back({parameter.name, dims_of(parameter.shape), arrays.size()});
    arrays.emplace_back(parameter.initial);
  }
  return {description, arrays};
}

}  // namespace

void require_room_for_kept_data(const fs::path& trace, bool replace) {
  const fs::path path = path_for(trace);
  hdf5::initialize();
  if (!fs::exists(path)) return;
  const bool ours = hdf5::likeness(path, {description_name}) == hdf5::Likeness::same;
  if (ours && replace) return;
  throw InputError(fmt::format(
      "cannot save the run's data for the audit: '{}' exists, and holds {}", path.string(),
      ours ? "those of an earlier run. Remove it, or use force to replace it" : "something else"));
}

KeptData read_kept_data(const fs::path& trace, const fs::path& directory) {
  fs::path path = directory / path_for(trace).filename();
  if (directory.empty() || !fs::exists(path)) path = path_for(trace);
  if (!fs::is_regular_file(path)) {
    throw InputError(fmt::format(
        "the run took its data from memory, and saved them as '{}', which was not found. Keep that "
        "file beside the trace, or give its folder with --data-dir",
        path.filename().string()));
  }
  try {
    hdf5::initialize();
    const hdf5::Handle file = hdf5::open_to_read(path);
    KeptData kept{hdf5::text_attribute(file, description_name)};
    // A damaged count can be anything, but no description is shorter than the true one.
    const auto count = std::min<std::int64_t>(hdf5::integer_attribute(file, "arrays"),
                                              std::ssize(kept.description));
    for (std::int64_t i = 0; i < count; ++i) {
      const std::string name = std::to_string(i);
      kept.arrays.emplace_back();
      if (hdf5::exists(file, name))
        kept.arrays.back() = hdf5::read_array(hdf5::open(file, name)).values;
    }
    return kept;
  } catch (const std::runtime_error& error) {
    throw InputError(
        fmt::format("cannot read the run's data '{}': {}", path.string(), error.what()));
  }
}

void keep_arrays(const fs::path& trace, const RunSpec& run) {
  const ArrayData& data = run.data.arrays.value();
  std::array<std::vector<double>, 3> widened;
  Arrays arrays;
  for (const ExampleArrays* part : {&data.train, &data.test}) {
    if (const auto* floats = std::get_if<std::span<const float>>(&part->inputs)) {
      arrays.emplace_back(widened.at(arrays.size() / 4) = {floats->begin(), floats->end()});
    } else {
      arrays.push_back(std::get<std::span<const double>>(part->inputs));
    }
    arrays.insert(arrays.end(), {part->targets, part->row_starts, part->columns});
  }
  for (const unsigned char byte : run.onnx_bytes) widened[2].push_back(byte);
  arrays.emplace_back(widened[2]);
  write(trace, {{"example", dims_of(data.example)}, {"target", dims_of(data.target)}}, arrays);
}

void restore_arrays(const KeptData& kept, RunSpec& run) {
  unless_damaged([&] {
    const json description = json::parse(kept.description);
    const auto at = [&](std::size_t i) { return std::span<const double>(kept.arrays.at(i)); };
    run.data.arrays = {shape_from(description.at("example")),
                       {at(0), at(1), at(2), at(3)},
                       {at(4), at(5), at(6), at(7)},
                       shape_from(description.at("target"))};
    std::string bytes;
    for (const double byte : at(8)) bytes.push_back(static_cast<char>(std::lround(byte)));
    if (!bytes.empty()) run.onnx.emplace(bytes, run.model = "module");
  });
}

std::uint32_t checksum_of(const TracedFunction& function, std::span<const double> penalties) {
  const auto [description, arrays] = lay_out(function, penalties);
  std::uint32_t crc = crc_after(0, description.dump());
  for (const auto array : arrays) crc = crc_after(crc, array);
  return crc;
}

void keep_function(const fs::path& trace, const TracedFunction& function,
                   std::span<const double> penalties) {
  const auto [description, arrays] = lay_out(function, penalties);
  write(trace, description, arrays);
}

TracedFunction restore_function(const KeptData& kept) {
  return unless_damaged([&] {
    const json description = json::parse(kept.description);
    TracedFunction function{.examples = description.at("examples"),
                            .linear = description.at("linear")};
    for (const json& row : description.at("operations")) {
      const std::size_t place = row.at(2);
      function.operations.push_back({row.at(0), row.at(1).get<std::vector<std::size_t>>(),
                                     place > 0 ? kept.arrays.at(place) : std::vector<double>()});
    }
    for (const json& row : description.at("arrays")) {
      const std::size_t place = row.at(3);
      function.arrays.push_back({row.at(0).get<graph::Dims>(), kept.arrays.at(place), row.at(1),
                                 row.at(2), kept.arrays.at(place + 1), kept.arrays.at(place + 2)});
    }
    for (const json& row : description.at("parameters")) {
      function.parameters.push_back({row.at(0), shape_from(row.at(1)), kept.arrays.at(row.at(2))});
    }
    return function;
  });
}

}  // namespace halp
