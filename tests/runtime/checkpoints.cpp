// Narrow floats on the host, checkpoints, and arguments that are bound by name.

#include "support/check.hpp"
#include "support/files.hpp"
#include "support/safetensors.hpp"

namespace tessera::test {
namespace {

using Floats = std::vector<float>;

template <class Narrow>
void check_every_value() {
  constexpr DType dtype = dtype_of<Narrow>;
  std::int64_t wrong = 0;
  for (std::uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    const float value = std::bit_cast<Narrow>(static_cast<std::uint16_t>(bits));
    const double exact = detail::to_double(dtype, bits);
    wrong += std::isnan(exact) ? !std::isnan(value) || !std::isnan(Narrow(value))
                               : std::bit_cast<std::uint64_t>(double{value}) != std::bit_cast<std::uint64_t>(exact);
    // Around the tie with the next one.
    const double next = detail::to_double(dtype, bits + 1);
    const auto tie = static_cast<float>(std::isinf(next) ? 1.5 * exact - detail::to_double(dtype, bits - 1) / 2
                                                         : (exact + next) / 2);
    for (const float near : {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)})
      wrong += !std::isnan(near) && Narrow(near).bits != detail::from_double(dtype, near);
  }
  CHECK(wrong == 0);
}

/// `total` grows by `x` times `weights` in each call.
Computation accumulating() {
  const Mesh mesh{{"x", 2}};
  const Builder builder{"step"};
  const Value weights = builder.parameter("weights", {f32, {2, 2}}, mesh.shard(whole, "x"));
  const Value x = builder.parameter("x", {f32, {2}}, mesh.shard());
  const Value total =
      builder.parameter("total", {f32, {2}}, Placement{.sharding = mesh.shard(), .donated = true, .aliases = 0});
  return builder.build({{"total", total + matmul(x, weights), mesh.shard()}});
}

TEST_SUITE("runtime") {
  TEST_CASE("bfloat16 and float16 widen exactly and round to the nearest even") {
    check_every_value<bfloat16>();
    check_every_value<float16>();
    CHECK(fmt::format("{} {}", bfloat16(1.5), float16(65520)) == "1.5 inf");
  }

  TEST_CASE("put and to_vector convert between floats, through any sharding and layout") {
    const Client client = Client::host({.devices = 2});
    const Mesh mesh{{"x", 2}};
    const Array array = client.put(std::vector<double>{1, 257, 259, -0.5, 1e39, 3},
                                   {{bf16, {2, 3}}, mesh.shard(whole, "x"), Layout({0, 1})});
    CHECK(array.to_vector<float>() == Floats{1, 256, 260, -0.5, HUGE_VALF, 3});
    CHECK(array.to_vector<bfloat16>()[2].bits == 0x4382);
    CHECK(array.to_vector<float16>()[3] == -0.5);
    const Array partial = client.put(std::vector{float16(2.5)}, {{f32, {1}}, mesh.shard().with_unreduced("x")});
    CHECK(partial.to_vector<double>() == std::vector{2.5});
    CHECK_REFUSED("the host data is i32[2,3], but bf16[2,3] is needed", array.to_vector<std::int32_t>());
  }

  TEST_CASE("a checkpoint opens as a file, an index or a folder") {
    const detail::TemporaryFolder folder;
    const std::vector halves{bfloat16(1), bfloat16(2), bfloat16(3)};
    const Floats wide{4, 5};
    write_bytes(folder / "a.safetensors",
                safetensors_of({{"first", {halves.data(), {bf16, {3}}}}, {"none", {wide.data(), {f32, {0, 2}}}}}));
    CHECK(Checkpoint::open(folder / "").names() == std::vector<std::string>{"first", "none"});
    write_bytes(folder / "b.safetensors", safetensors_of({{"second", {wide.data(), {f32, {1, 2}}}}}));
    CHECK_REFUSED("several checkpoints or lacks their index", Checkpoint::open(folder / ""));

    const std::string index = folder / "x.safetensors.index.json";
    write_bytes(index,
                "\xEF\xBB\xBF{\"weight_map\":\r\n{\"first\": \"a.safetensors\", \"second\": \"b.safetensors\"}}");
    const Checkpoint both = Checkpoint::open(folder / "");
    CHECK(both.metadata().at("format") == "pt");
    CHECK(both.at("second").type == TensorType(f32, {1, 2}));
    CHECK(Client::host({.devices = 2})
              .put(both.at("first"), {{f32, {3}}, Mesh{{"x", 2}}.shard("x")})
              .to_vector<float>() == Floats{1, 2, 3});
    CHECK_REFUSED("has no array 'none'", both.at("none"));

    for (const auto& [message, home] : {std::pair("is not in b.safetensors", "b.safetensors"),
                                        {"cannot read", "c.safetensors"},
                                        {"not in the folder", "../a.safetensors"}}) {
      write_bytes(index, fmt::format(R"({{"weight_map": {{"first": "{}"}}}})", home));
      CHECK_REFUSED(message, Checkpoint::open(index));
    }
  }

  TEST_CASE("a bad safetensors file is refused with its name and the cause") {
    const detail::TemporaryFolder folder;
    const std::string path = folder / "model.safetensors";
    const auto opened = [&](const std::string& bytes) {
      write_bytes(path, bytes);
      return Checkpoint::open(path);
    };
    const auto with = [](std::string_view dtype, std::string_view shape, std::string_view offsets,
                         std::size_t bytes = 8, std::string_view more = "") {
      return safetensors_of(
          fmt::format(R"({{"w": {{"dtype": "{}", "shape": {}, "data_offsets": {}}}{}}})", dtype, shape, offsets, more),
          std::string(bytes, '\0'));
    };
    const std::string good = with("F32", "[2]", "[0, 8]");
    CHECK(opened(good).contains("w"));
    for (std::size_t length = 0; length < good.size(); ++length)
      CHECK_REFUSED("cut short", opened(good.substr(0, length)));
    CHECK_REFUSED("model.safetensors: 'w': f32[3] takes 12 bytes", opened(with("F32", "[3]", "[0, 8]")));
    for (const char* shape : {"[-2]", "[2.0]", "2", "[18446744073709551615]"})
      CHECK_REFUSED("shape must be whole numbers", opened(with("F32", shape, "[0, 8]")));
    CHECK_REFUSED("'w'", opened(with("F32", "[4611686018427387904, 4]", "[0, 8]")));
    CHECK_REFUSED("a start and an end", opened(with("F32", "[2]", "[8, 0]")));
    CHECK_REFUSED("1 bytes after its last array", opened(good + "x"));
    CHECK_REFUSED("is apart from", opened(with("F32", "[1]", "[4, 8]")));
    CHECK_REFUSED("overlaps", opened(with("F32", "[2]", "[0, 8]", 8,
                                          R"(, "v": {"dtype": "U8", "shape": [1], "data_offsets": [7, 8]})")));
    CHECK_REFUSED("element type F8_E8M0", opened(with("F8_E8M0", "[8]", "[0, 8]")).at("w"));
    CHECK_REFUSED("Git LFS", opened("version https://git-lfs.github.com/spec/v1\n"));
    CHECK_REFUSED("not a safetensors file", opened("<!DOCTYPE html><html></html>"));
    CHECK_REFUSED("nested too deeply", opened(safetensors_of("{\"w\":" + std::string(100'000, '['), "")));
  }

  TEST_CASE("bound arguments stay, and one that is donated to a result is updated in place") {
    const detail::TemporaryFolder folder;
    const std::vector weights{float16(1), float16(2), float16(3), float16(4)};
    write_bytes(folder / "w.safetensors",
                safetensors_of({{"weights", {weights.data(), {f16, {2, 2}}}}, {"other", {weights.data(), {f16, {}}}}}));
    const Client client = Client::host({.devices = 2});
    const Executable executable = Compiler().compile(accumulating(), client.topology());
    const LoadedExecutable loaded = client.load(executable);
    const Array total = client.zeros(executable.parameter("total"));
    const BoundExecutable step = loaded.bind(Checkpoint::open(folder / "w.safetensors")).bind({{"total", total}});
    const Array x = client.put(Floats{1, 10}, executable.parameter("parameter1"));
    step(x);
    CHECK(loaded.bind(step.arguments())(x)[0].to_vector<float>() == Floats{62, 84});
    CHECK(total.to_vector<float>() == Floats{62, 84});

    CHECK_REFUSED("'step' still takes 1 argument (x), but the call gives 2", step(x, x));
    CHECK_REFUSED("takes none of the arrays that are bound (wieghts)", loaded.bind({{"wieghts", x}}));
    CHECK_REFUSED("argument 0 ('weights') does not fit", loaded.bind({{"weights", x}}));
    write_bytes(folder / "v.safetensors", safetensors_of({{"weights", {weights.data(), {f16, {4}}}}}));
    CHECK_REFUSED("'weights' is f16[4] in the checkpoint, but 'step' takes f32[2,2]",
                  loaded.bind(Checkpoint::open(folder / "v.safetensors")));
  }

  TEST_CASE("an imported program keeps the names that JAX gave its arguments, unless two have the same") {
    const Computation program = import_stablehlo(R"mlir(
      #name = loc("params['up']")
      func.func public @main(%a: tensor<f32> loc(#name), %b: tensor<f32> loc("x"), %c: tensor<f32> {jax.arg_info = "old"},
                             %d: tensor<f32> loc("twice"), %e: tensor<f32> loc("twice"), %f: tensor<f32> loc(unknown)) -> tensor<f32> {
        return %a : tensor<f32>
      })mlir");
    CHECK(detail::separated(detail::mapped(program.parameters(), &Port::name), " ") ==
          "params['up'] x old parameter3 parameter4 parameter5");
  }
}

}  // namespace
}  // namespace tessera::test
