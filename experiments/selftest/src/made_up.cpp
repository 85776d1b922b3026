#include "made_up.hpp"

#include <algorithm>
#include <numeric>

#include "halp/nn/packing.hpp"
#include "halp/numerics/normal.hpp"

namespace halp {

Model MadeUp::model(const RunSpec& config) const {
  return find_model(config.model)
      .make({.example = example,
             .outputs = classes,
             .hidden = {24, 13},
             .vocabulary = vocabulary,
             .paper = config.solver.paper});
}

Batch MadeUp::batch(Engine& engine, const RunSpec& config, RandomStream random) const {
  const NamedModel& model = find_model(config.model);
  const auto draw = [&](const Shape& shape, std::size_t limit) {
    random = random.fork(0);
    std::vector<double> values = random_normal(shape.size(), random);
    for (std::size_t i = 0; limit > 0 && i < values.size(); ++i) {
      values[i] = static_cast<double>(random.fork(1).bits(i) % limit);
    }
    return engine.from_values(values, shape, {}, limit > 0 ? Contents::indices : Contents::data);
  };
  if (model.intake == Intake::words) {
    const Shape words{std::ranges::max(lengths), lengths.size()};
    std::vector<double> tags(words.size());
    for (std::size_t i = 0; i < tags.size(); ++i) {
      tags[i] = i / words[1] < lengths[i % words[1]] ? static_cast<double>(i % classes) : -1;
    }
    return pack_sequences(
        engine,
        {draw(words, vocabulary), engine.from_values(tags, {tags.size(), 1}, {}, Contents::indices),
         std::accumulate(lengths.begin(), lengths.end(), 0.0)});
  }
  const Shape& one = example;
  return {draw(one.rank() == 3 ? Shape{count, one[0], one[1], one[2]} : Shape{count, one[0]}, 0),
          model.prediction == Prediction::classes ? draw({count, 1}, classes)
                                                  : draw({count, classes}, 0),
          static_cast<double>(count)};
}

RunSpec made_up_run(RunSpec config) {
  // The name only has to fit the model: nothing is loaded.
  const std::array names{"synthetic", "cifar10", "conll2000"};
  config.data.name = names.at(static_cast<std::size_t>(find_model(config.model).intake));
  config = ResolvedRun(config);
  config.solver.train_accuracy = false;
  return config;
}

}  // namespace halp
