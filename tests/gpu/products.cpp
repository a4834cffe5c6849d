// Products, convolutions and attention on matrix units and in cuBLASLt.

#include "gpu/on_gpus.hpp"
#include "sweep/programs.hpp"

namespace tessera::test {
namespace {

constexpr const char* own_kernels = "gpu_blas=false";

Computation product(DType dtype, const Dims& sizes, bool is_a_turned = false, bool is_b_turned = false) {
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool is_turned) {
    return TensorType{dtype, is_turned ? Dims{columns, rows} : Dims{rows, columns}};
  };
  return program_of({matrix(sizes[0], sizes[1], is_a_turned), matrix(sizes[1], sizes[2], is_b_turned)},
                    [&](const Values& x) {
                      const DotDims dims{{is_a_turned ? 0 : 1}, {is_b_turned ? 1 : 0}};
                      return Values{dot_general(x[0], x[1], dims, dtype == i8 ? i32 : f32)};
                    });
}

std::vector<std::string> launched(const simulator::Record& record) {
  return detail::mapped(record.counts, &simulator::Counts::kernel);
}

/// Of one head whose scores are rounded to the type of its values, as JAX does.
Head narrow_head(const Builder& builder, DType dtype, std::int64_t length, std::int64_t width) {
  const auto parameter = [&](const char* name) {
    return convert(builder.parameter(name, {dtype, {length, width}}), f32);
  };
  return {parameter("q"), parameter("k"), parameter("v")};
}

TEST_SUITE("simulated") {
  TEST_CASE("products of bf16, f16 and i8 run on matrix units, in any order of their operands and with ragged edges") {
    for (const Gpu& gpu : all_gpus) {
      for (const int turned : {0, 1, 2, 3}) {
        const DType dtype = turned % 2 == 0 ? bf16 : f16;
        CHECK(is_on_tensor_cores(
            checked_run(product(dtype, {72, 136, 88}, turned > 1, turned % 3 > 0), {gpu, {own_kernels}})));
      }
      CHECK(is_on_tensor_cores(checked_run(product(bf16, {45, 77, 51}), {gpu, {own_kernels}})));
      for (const bool is_turned : {false, true})
        CHECK(is_on_tensor_cores(checked_run(product(i8, {130, 272, 80}, false, is_turned), {gpu, {own_kernels}})));
      const simulator::Record plain =
          checked_run(product(bf16, {72, 136, 88}), {gpu, {own_kernels, "gpu_tensor_cores=false"}});
      CHECK(total_of(plain).tensor_flops == 0);
    }
  }

  TEST_CASE("tiles, stages and warps follow the option, and shared memory has no conflicts") {
    const Computation program = product(bf16, {128, 320, 256});
    for (const Gpu& gpu : {all_gpus[0], all_gpus[1]}) {
      for (const auto& [tiles, blocks, threads] : {std::tuple("rows:128,columns:128,stages:3,warps:8", 2, 256),
                                                   {"rows:64,columns:64,depth:32,stages:2,warps:4", 8, 128},
                                                   {"rows:128,columns:64,stages:1,warps:4", 4, 128}}) {
        const simulator::Record record =
            checked_run(program, {gpu, {own_kernels, fmt::format("gpu_product_tiles={}", tiles)}});
        CHECK(record.counts.at(0).blocks == blocks);
        CHECK(record.counts[0].threads == threads);
        CHECK(record.counts[0].bank_conflicts == 0);
      }
    }
    const CompileOptions deep = options_of({"gpu_product_tiles=rows:128,columns:128,depth:128,stages:4"});
    CHECK_REFUSED("bytes of shared memory, and a block has 65536",
                  Compiler().compile(product(bf16, {128, 512, 128}), Topology::hip("gfx942"), deep));
    CHECK_NOTHROW(Compiler().compile(product(bf16, {8, 4096, 4096}), Topology::hip("gfx942"), deep));
    CHECK_REFUSED("cannot have rows:100; it must be a power of two from 16 to 256",
                  options_of({"gpu_product_tiles=rows:100"}));
    CHECK_REFUSED("lanes", options_of({"gpu_attention_tiles=lanes:4"}));
    CHECK(GpuTiles::parse("stages:3,rows:64").to_string() == "rows:64,stages:3");
  }

  TEST_CASE("f32 becomes TF32 only where the precision or the option allows") {
    const auto is_rounded = [](Precision precision, const std::vector<std::string>& options, std::int64_t side) {
      const Computation program = program_of({{f32, {side, side}}}, [&](const Values& x) {
        return Values{
            dot_general(x[0], x[0], {.lhs_contracting = {1}, .rhs_contracting = {0}, .precision = precision})};
      });
      simulator::reset({.gpus = 1});
      Machine machine("cuda", {.gpu = on_simulator("cuda")});
      const double just_over_one = 1 + std::ldexp(1, -13);
      return numbers_from(program, {{just_over_one}}, {.options = options_of(options), .machine = &machine})[0][0] ==
             static_cast<double>(side);
    };
    for (const std::int64_t side : {48, 160}) {  // The larger goes to cuBLASLt.
      CHECK_FALSE(is_rounded(Precision::unspecified, {}, side));
      CHECK_FALSE(is_rounded(Precision::fastest, {}, side));
      CHECK(is_rounded(Precision::high, {}, side));
      CHECK(is_rounded(Precision::fastest, {"gpu_tf32=true"}, side));
      CHECK_FALSE(is_rounded(Precision::highest, {"gpu_tf32=true"}, side));
    }
  }

  TEST_CASE("a product of few rows reads its weights once, in wide words, and also dequantises them") {
    constexpr std::int64_t depth = 1024;
    constexpr std::int64_t columns = 512;
    constexpr std::int64_t group = 32;
    for (const Gpu& gpu : all_gpus) {
      for (const std::int64_t rows : {1, 16}) {
        const simulator::Record record = checked_run(product(bf16, {rows, depth, columns}, false, rows > 1), {gpu});
        CHECK(record.counts.at(0).loads.bytes < 2 * depth * columns * 3 / 2);
        CHECK(record.counts[0].loads.used_share() > 0.9);
      }
      const Computation quantised =
          program_of({{bf16, {4, depth}}, {i8, {depth / group, group, columns}}, {bf16, {depth / group, 1, columns}}},
                     [](const Values& x) {
                       return Values{matmul(x[0], reshape(convert(x[1], bf16) * x[2], {depth, columns}), f32)};
                     });
      const simulator::Record record = checked_run(quantised, {gpu});
      CHECK(is_on_tensor_cores(record));
      CHECK(total_of(record).stores.bytes < depth * columns / 2);
    }
  }

  TEST_CASE("a convolution and both its gradients run on matrix units") {
    const Window same{.low = {1, 1}, .high = {1, 1}};
    const TensorType images{bf16, {4, 9, 10, 16}};
    const Computation forward = program_of({images, {bf16, {3, 3, 16, 24}}}, [&](const Values& x) {
      return Values{convolution(x[0], x[1], {.window = same, .dtype = f32})};
    });
    const Computation of_input = program_of({images, {bf16, {3, 3, 24, 16}}}, [&](const Values& x) {
      const Value turned = transpose(reverse(x[1], {0, 1}), {0, 1, 3, 2});
      const Window spread{.low = {1, 1}, .high = {2, 2}, .base_dilation = {2, 2}};
      return Values{convolution(x[0], turned, {.window = spread, .dtype = f32})};
    });
    const Computation of_filter = program_of({images, images}, [&](const Values& x) {
      const ConvolutionDims over_batch{.input = {3, 0, 1, 2}, .filter = {3, 0, 1, 2}, .output = {2, 3, 0, 1}};
      return Values{convolution(x[0], x[1], {.window = same, .dims = over_batch, .dtype = f32})};
    });
    for (const Gpu& gpu : all_gpus) {
      for (const Computation& program : {forward, of_input, of_filter})
        CHECK(is_on_tensor_cores(checked_run(program, {gpu})));
    }
  }

  TEST_CASE("a product with few results shares its sum among blocks") {
    CHECK(most_blocks(checked_run(product(bf16, {32, 8192, 32}), {.options = {own_kernels}})) >= 8);
  }

  TEST_CASE("attention and its gradient run on matrix units") {
    const auto attend = [](DType dtype, std::int64_t width, bool has_gradient) {
      const TensorType type{dtype, {520, width}};
      return program_of({type, type, type, type}, [&](const Values& x) -> Values {
        const auto times = [](const Value& a, std::int64_t along_a, const Value& b, std::int64_t along_b) {
          return dot_general(a, b, {{along_a}, {along_b}}, f32);
        };
        const Value scores = times(x[0], 1, x[1], 1) / 256;
        const Value weights = softmax(select(is_causal(scores), scores, -HUGE_VAL));
        if (!has_gradient) return {times(convert(weights, dtype), 1, x[2], 0)};
        const Value of_weights = times(x[3], 1, x[2], 1) / 256;
        const Value of_scores = convert(weights * (of_weights - sum(weights * of_weights, {1}, keep_dims)), dtype);
        return {times(of_scores, 1, x[1], 0), times(of_scores, 0, x[0], 0), times(convert(weights, dtype), 0, x[3], 0)};
      });
    };
    for (const Gpu& gpu : all_gpus) {
      CHECK(is_on_tensor_cores(checked_run(attend(bf16, 40, false), {gpu, {}, 0.03})));
      CHECK(is_on_tensor_cores(
          checked_run(attend(f16, 64, false), {gpu, {"gpu_attention_tiles=rows:128,stages:3"}, 0.005})));
      CHECK(is_on_tensor_cores(checked_run(attend(bf16, 32, true), {gpu, {}, 0.05})));
    }
  }

  TEST_CASE("staggered groups of warps also meet in the trips whose tiles are hidden") {
    const TensorType type{bf16, {384, 32}};
    const Computation program = program_of({type, type, type}, [](const Values& x) {
      const Value scores = dot_general(x[0], x[1], {{1}, {1}}, f32) / 256;
      const Value key = scores.builder().iota({i32, scores.shape()}, 1);
      const Value weights = softmax(select((key < 40) | (key >= 200), scores, -HUGE_VAL));
      return Values{matmul(convert(weights, bf16), x[2])};
    });
    for (const char* stages : {"3", "4"}) {
      const std::string tiles = fmt::format("gpu_attention_tiles=rows:128,columns:32,stages:{}", stages);
      const Executable executable = Compiler().compile(program, Topology::cuda("sm_90"), options_of({tiles}));
      CHECK(mentions(executable.serialize(), "bar.sync 1, 256"));
      checked_run(program, {{}, {tiles}, 0.03});
    }
  }

  TEST_CASE("a sum over a small batch of large images is shared among many blocks") {
    const TensorType images{f32, {2, 64, 64, 16}};
    const Computation program = program_of(
        {images, images}, [](const Values& x) { return Values{dot_general(x[0], x[1], {{0, 2, 1}, {0, 1, 2}})}; });
    CHECK(most_blocks(checked_run(program)) >= 16);
  }

  TEST_CASE("weights of attention that the program keeps in f32 are not rounded to 16 bits") {
    const Builder builder;
    const Head head = narrow_head(builder, bf16, 512, 16);
    const Computation program = builder.build({matmul(causal_forward(head).weights(), head.v)});
    for (const Gpu& gpu : all_gpus) checked_run(program, {.gpu = gpu, .tolerance = 1e-5});
  }

  TEST_CASE("cuBLASLt takes narrow results, a bias, an activation and i8") {
    const std::vector<std::string> library{"cuBLASLt"};
    const std::vector<TensorType> layer{{bf16, {112, 104}}, {bf16, {104, 120}}, {bf16, {120}}, {bf16, {112, 120}}};
    const auto after_product = [&](const std::function<Value(const Value&, const Values&)>& then) {
      return launched(
          checked_run(program_of(layer, [&](const Values& x) { return Values{then(matmul(x[0], x[1]), x)}; }),
                      {.tolerance = 0.01}));
    };
    CHECK(after_product([](const Value& sums, const Values&) { return sums; }) == library);
    CHECK(after_product([](const Value& sums, const Values& x) { return relu(sums + x[2]); }) == library);
    CHECK(after_product([](const Value& sums, const Values& x) { return gelu(sums + x[2]); }) == library);
    CHECK(after_product([](const Value& sums, const Values& x) { return sums + x[3]; }) == library);
    CHECK(after_product([](const Value& sums, const Values&) { return tanh(sums); }).size() == 2);
    CHECK(launched(checked_run(product(i8, {112, 128, 112}, false, true))) == library);
  }

  TEST_CASE("cuBLASLt takes a large product with two batch dimensions in several calls") {
    const TensorType type{bf16, {2, 512, 3, 352}};
    const Computation heads = program_of(
        {type, type}, [](const Values& x) { return Values{dot_general(x[0], x[1], {{3}, {3}, {0, 2}, {0, 2}}, f32)}; });
    CHECK(launched(checked_run(heads)) == std::vector<std::string>(2, "cuBLASLt"));
  }

  TEST_CASE("cuBLASLt reads the stacked weights of a counted loop in place, and an own kernel those that data picks") {
    constexpr std::int64_t layers = 5;
    constexpr std::int64_t side = 112;
    const auto weights_at = [](const Value& stack, const Value& layer) {
      const Value zero = stack.builder().full(i32, 0);
      return reshape(dynamic_slice(stack, {layer, zero, zero}, {1, side, side}), {side, side});
    };
    const std::vector<TensorType> types{{f32, {side, side}}, {f32, {layers, side, side}}, TensorType(i32)};
    const simulator::Record looped = checked_run(program_of(types, [&](const Values& x) {
      return for_loop(layers, {x[0]}, [&](const Value& n, const Values& now) {
        return Values{clamp(matmul(now[0], weights_at(x[1], layers - 1 - n)), -3, 3)};
      });
    }));
    CHECK(std::ranges::count(launched(looped), "cuBLASLt") == layers);
    const simulator::Record picked =
        checked_run(program_of(types, [&](const Values& x) { return Values{matmul(x[0], weights_at(x[1], x[2]))}; }));
    CHECK(total_of(picked).stores.bytes < 2 * types[0].bytes());
  }
}

}  // namespace
}  // namespace tessera::test
