// Tensors that the CPU holds in bytes, against the plain twin, which holds doubles.
#include "cpu/memory.hpp"
#include "halp/emu/names.hpp"
#include "twins.hpp"

namespace halp::test {
namespace {

using Bytes = Twins;

/// Every signed format of up to 8 bits, by its widths and its special values.
std::vector<Format> narrow_formats() {
  std::vector<Format> all;
  for (int bits = 2; bits <= 8; ++bits) {
    all.insert(all.end(), {formats::integer(bits), formats::integer(bits, 5)});
    for (int exponent = 1; exponent < bits; ++exponent) {
      for (const Specials specials :
           {Specials::ieee, Specials::nan_only, Specials::fnuz, Specials::p3109, Specials::none}) {
        all.push_back(Format::make(exponent, bits - 1 - exponent, {.specials = specials}));
      }
    }
  }
  all.insert(all.end(), {parse_format("e4m3:ftz"), Format::make(3, 2, {.bias = -20})});
  std::erase_if(all, [](const Format& format) { return !format.valid() || format.max() == 0; });
  return all;
}

TEST_F(Bytes, HoldEveryFiniteValueOfEveryNarrowFormat) {
  Engine engine(make_cpu_backend(1));
  std::size_t in_bytes = 0;
  for (const Format& format : narrow_formats()) {
    std::vector<double> values;
    for (std::uint64_t code = 0; code >> format.bits() == 0; ++code) {
      if (std::isfinite(decode(code, format))) values.push_back(decode(code, format));
    }
    const Tensor source = tensor_of(engine, values, fp32);
    for_each_simd_target([&] {
      const std::vector<double> held = engine.values(engine.convert_compact(source, {format}, {}));
      EXPECT_TRUE(std::ranges::equal(held, values, same)) << format_name(format);
    });
    in_bytes += engine.compact({1}, {format}).storage().compact ? 1 : 0;
  }
  // Only the formats with seven exponent bits reach too far.
  EXPECT_EQ(in_bytes, narrow_formats().size() - 5);
}

TEST_F(Bytes, TakeAQuarterOfTheMemory) {
  Engine engine(make_cpu_backend(1));
  const auto bytes_of = [&](const Tensor& /*alive*/) { return engine.bytes_in_use(); };
  EXPECT_EQ(bytes_of(engine.empty({1024}, {formats::e4m3})), 4096);
  EXPECT_EQ(bytes_of(engine.compact({1024}, {formats::e4m3})), 1024);
  EXPECT_EQ(bytes_of(engine.pixels({1024})), 1024);
  EXPECT_EQ(bytes_of(engine.compact({1024}, {formats::fp16})), 4096);
  EXPECT_EQ(bytes_of(engine.compact({1024}, {formats::mxfp4})), 4096);
}

Precision random_narrow(Random& random) {
  return {random.one_of({formats::e4m3, formats::e5m2fnuz, formats::e2m1fn, formats::integer(8),
                         formats::integer(4, 2)}),
          random.one_of({Rounding::near, Rounding::stoc, Rounding::stoc, Rounding::up}),
          random.one_of({Scaling::none, Scaling::tensor})};
}

Tensor compact_tensor(Trial& trial, const Shape& shape, const Precision& precision) {
  const Precision source = trial.random.one_of({fp32, fp64, scaled(formats::fp16)});
  return trial.engine.convert_compact(trial.tensor(shape, source, 5), precision, {});
}

TEST_F(Bytes, AreReadAndWrittenByPrograms) {
  const Program program = Program::trace([](auto x, auto row, auto column, auto one) {
    return std::array{x * row + column - one, column_sums(x)};
  });
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    ASSERT_TRUE(agree(seed, [&](Trial& trial) {
      const auto any = [&](const Shape& shape) {
        return compact_tensor(trial, shape, random_narrow(trial.random));
      };
      const std::size_t rows = trial.random.between(2, seed % 8 == 0 ? 500 : 20);
      const std::size_t columns = trial.random.between(2, 70);
      const Tensor x = any({rows, columns});
      const Tensor sums = any({columns});
      const Tensor row = any({3, columns}).slice(1, 1);
      const Tensor column = any({rows, 1});
      const Tensor one = seed % 2 == 0 ? any({1}) : trial.tensor({1}, fp64);
      trial.engine.map(program, {x, row, column, one}, {x, sums}, {});
      trial.record("x, in place", x);
      trial.record("its sums", sums);
      const Tensor part = x.slice(1, rows - 1);
      for (const Precision& precision : {random_narrow(trial.random), fp32, fp64}) {
        trial.record("a copy", trial.engine.convert(part, precision, {}));
        trial.record("a compact copy", trial.engine.convert_compact(part, precision, {}));
      }
      trial.record("in blocks", trial.engine.convert(part, {formats::mxfp4}, {}));
    }));
  }
}

TEST_F(Bytes, MakeRoomForWhatIsNotFinite) {
  const Program copy = Program::trace([](auto x) { return x; });
  ASSERT_TRUE(agree(1, [&](Trial& trial) {
    for (const Format& format : {formats::integer(8), formats::e2m1fn, formats::e4m3}) {
      const Tensor out = trial.engine.compact({5000}, {format});
      for (const double odd : {1.0, not_a_number, 2.0, -infinity, 1e6, 247.0, 3.0}) {
        std::vector<double> values = trial.random.numbers(out.size(), 4);
        values[4321] = odd;
        trial.engine.map(copy, {tensor_of(trial.engine, values, fp32)}, {out}, {"the", "result"});
        trial.record(format_name(format), out);
        trial.engine.map(copy, {out}, {out}, {"its", "copy"});
        trial.record("in place", out);
      }
    }
  }));
}

TEST_F(Bytes, AreMovedAndMultiplied) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    ASSERT_TRUE(agree(seed, [](Trial& trial) {
      Engine& engine = trial.engine;
      const Precision precision = random_narrow(trial.random);
      const auto make = [&](const Shape& shape) { return compact_tensor(trial, shape, precision); };
      const Tensor images = make({3, 6, 20, 2});
      const auto [values, places] = engine.max_pool(images, 2);
      trial.record("maxima", values);
      trial.record("unpooled", engine.unpool(make(values.shape()), engine.compact_indices(places),
                                             images.shape(), 2));
      trial.record("rows", engine.gather(make({9, 4}), indices_of(engine, {8, 0, 3})));
      trial.record("joined",
                   engine.concatenate(std::array{make({2, 3}), make({2, 5}), make({2, 1})}, 2));
      for (const std::size_t padding : {0, 1}) {
        const Convolution convolution{images.shape(), 6, 3, 1, padding};
        trial.record("convolved", engine.convolve(images, make(convolution.weights()), convolution,
                                                  ConvolutionProduct::output, {}));
      }
      // The same tensor comes back with other contents, so its floats may not be remembered.
      const Tensor a = make({7, 9});
      const Program negate = Program::trace([](auto x) { return -x; });
      for (const Format& sums : {formats::fp32, formats::fp64, formats::bf16}) {
        trial.record("product", engine.gemm(a, a.slice(2, 4), {.b = true}, {sums}));
        engine.map(negate, {make({7, 9})}, {a}, {});
      }
    }));
  }
}

TEST_F(Bytes, AreDecodedForEachThreadOfAProduct) {
  ASSERT_TRUE(agree(1, [](Trial& trial) {
    const Tensor x = compact_tensor(trial, {102, 203}, {formats::e4m3}).slice(1, 101);
    const Tensor y = trial.engine.gemm(x, trial.tensor({10, 203}, fp32), {.b = true}, {});
    trial.record("forward", y);
    trial.record("backward", trial.engine.gemm(y, x, {.a = true}, {}));
  }));
}

TEST_F(Bytes, OfImagesAreTheirQuotients) {
  const PixelScale colours{.mean = {0.4914F, 0.4822F, 0.4465F}, .deviation = {0.2F, 0.19F, 0.3F}};
  for (const PixelScale& scale : {PixelScale{}, PixelScale{.unit = false}, colours}) {
    // Rows of 257 give each byte every colour, and start slices at each.
    std::vector<std::uint8_t> bytes(std::size_t{40} * 257);
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::uint8_t>(i);
    ASSERT_TRUE(agree(2, [&](Trial& trial) {
      const Tensor images = trial.engine.pixels({40, 257});
      trial.engine.backend().upload_pixels(std::span(bytes).first(257), scale, images.slice(0, 1));
      trial.engine.backend().upload_pixels(std::span(bytes).subspan(257), scale,
                                           images.slice(1, 39));
      trial.record("all", images);
      for (std::size_t first = 0; first < 3; ++first) {
        for (const Precision& precision : {random_narrow(trial.random), fp64}) {
          trial.record("rounded", trial.engine.convert(images.slice(first, 37), precision, {}));
        }
      }
    }));
    EXPECT_EQ(expected_[0].elements[51],
              scale.plain() ? (scale.unit ? 0.2F : 51) : (0.2F - 0.4914F) / 0.2F);
  }
}

TEST_F(Bytes, OfImagesWithBlankPartsRoundToFixedPoint) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    ASSERT_TRUE(agree(seed, [](Trial& trial) {
      std::vector<std::uint8_t> bytes(std::size_t{3} * 9001);
      const std::size_t most = trial.random.one_of({3, 255, 255});
      for (std::size_t i = 0; i < bytes.size(); ++i) {
        bytes[i] = i % 101 < 60 ? 0 : static_cast<std::uint8_t>(trial.random.between(0, most));
      }
      const Tensor images = trial.engine.pixels({3, 9001});
      trial.engine.backend().upload_pixels(bytes, {trial.random.one_in(2)}, images);
      for (const Precision& precision : {scaled(formats::integer(8), Rounding::stoc),
                                         scaled(formats::integer(3), Rounding::stoc),
                                         Precision{formats::integer(8, 7), Rounding::stoc}}) {
        const Site site{.random = RandomStream(trial.random.bits())};
        trial.record("rounded", trial.engine.convert_compact(images.slice(1, 2), precision, site));
      }
    }));
  }
}

// The allocator gives most of these storages the address of the one before.
TEST_F(Bytes, OfAnotherEngineAreNotTakenForThoseOfAFreedOne) {
  Engine reader(make_cpu_backend(1));
  for (int i = 0; i < 50; ++i) {
    Engine owner(make_cpu_backend(1));
    const std::vector<double> values{1.0 * i, 2};
    const Tensor x = owner.convert_compact(tensor_of(owner, values), {formats::integer(8)}, {});
    ASSERT_EQ(reader.values(x), values);
  }
}

TEST_F(Bytes, ThatWereNeverStoredAreReadWithinTheirMemory) {
  Engine engine(make_cpu_backend(1));
  EXPECT_NE(cpu::byte_code(engine.compact({4096}, {formats::e4m3})), nullptr);
  EXPECT_NE(cpu::byte_code(engine.pixels({8192})), nullptr);
}

TEST_F(Bytes, RefuseAStoreToASlice) {
  Engine engine(make_cpu_backend(1));
  const Tensor part = engine.compact({4, 2}, {formats::e4m3}).slice(1, 1);
  const Program copy = Program::trace([](auto x) { return x; });
  const Tensor zeros = engine.zeros({1, 2}, fp32);
  EXPECT_THAT([&] { engine.map(copy, {zeros}, {part}, {}); }, refuses("held in bytes"));
  EXPECT_THAT(
      [&] {
        engine.backend().upload(std::array{1.0, 2.0}, 0, part);
      },
      refuses("held in bytes"));
}

}  // namespace
}  // namespace halp::test
