// What the builder does about narrow types and about mistakes.

#include "support/check.hpp"

namespace tessera::test {
namespace {

/// `function` of one argument.
std::string applied(const TensorType& type, const Numbers& argument,
                    const std::function<Value(const Value&)>& function) {
  const Builder builder;
  return text_from(builder.build({function(builder.parameter("x", type))}), {argument});
}

Value mean_of_all(const Value& x) { return mean(x); }
Value sum_of_all(const Value& x) { return sum(x); }

/// A region over `x` whose result is declared whole.
Computation whole_result(const std::function<Value(const Value&)>& body, bool checks = true) {
  const Mesh mesh{{"x", 2}};
  const Builder builder;
  const ManualOptions options{.in = {mesh.shard("x")}, .out = {mesh.shard()}, .check_replication = checks};
  const Value x = builder.parameter("x", {f32, {2}});
  return builder.build(
      {manual(builder, mesh, {x}, options, [&](const Values& tiles) { return Values{body(tiles[0])}; })[0]});
}

TEST_SUITE("ir") {
  TEST_CASE("composed functions compute in a type that is wide enough") {
    CHECK(applied({f16, {4096}}, {20}, mean_of_all) == "20");
    CHECK(applied({f16, {256, 256}}, {0.5}, mean_of_all) == "0.5");
    CHECK(applied({u8, {256}}, {200}, mean_of_all) == "200");
    CHECK(applied({i1, {4}}, {1, 0, 0, 0}, mean_of_all) == "0.25");
    CHECK(applied({i1, {300}}, {1}, sum_of_all) == "300");
    CHECK(applied({i8, {300}}, {-100}, sum_of_all) == "-30000");
    CHECK(applied({i1, {3}}, {1}, [](const Value& x) { return cumulative(x, Reduction::sum, 0); }) == "1 2 3");
    CHECK(applied({f16, {2}}, {-300, 300}, [](const Value& x) { return layer_norm(x); }) == "-1 1");
    CHECK(applied({f16, {1 << 16}}, {0}, [](const Value& x) { return max(softmax(x), {0}) * 1024; }) == "0.015625");
  }

  TEST_CASE("a number is not wrapped to the type beside it") {
    CHECK(applied({u8, {1}}, {5}, [](const Value& x) { return x < 256; }) == "1");
    CHECK(applied({u8, {1}}, {5}, [](const Value& x) { return x > -1; }) == "1");
    CHECK(applied({u8, {1}}, {5}, [](const Value& x) { return equal(x, 261); }) == "0");
    CHECK(applied({u8, {1}}, {200}, [](const Value& x) { return clamp(x, -1, 300); }) == "200");
    CHECK(applied({u8, {1}}, {200}, [](const Value& x) { return x >> 256; }) == "0");
    CHECK(applied({f16, {1}}, {32768}, [](const Value& x) { return x / 131072; }) == "0.25");
    CHECK_REFUSED("256 is not a value of u8", applied({u8, {1}}, {5}, [](const Value& x) { return x / 256; }));
    CHECK_REFUSED("0.5 is not a value of i32", applied({i32, {1}}, {5}, [](const Value& x) { return x * 0.5; }));
    CHECK_REFUSED("300 is not a value of u8", Builder().full(u8, 300));
  }

  TEST_CASE("counters and indices are wide enough") {
    const Builder builder;
    const std::int64_t trips = (std::int64_t{1} << 32) + 3;
    const Value last =
        for_loop(trips, {builder.full(i64, 0)}, [](const Value& trip, const Values&) { return Values{trip}; })[0];
    CHECK(mentions(builder.build({last}).to_string(), "dense<4294967299> : tensor<i64>"));
    CHECK(argmax(builder.parameter("long", {u8, {trips}}), 0).dtype() == i64);
    CHECK(argmax(builder.parameter("short", {u8, {1000}}), 0).dtype() == i32);
  }

  TEST_CASE("a result of a manual region that varies cannot be declared whole") {
    const auto as_it_is = [](const Value& tile) { return tile; };
    const auto by_device = [](const Value& tile) {
      const Value same = all_reduce(tile, "x");
      return for_loop(axis_index(tile.builder(), "x"), {same},
                      [](const Value&, const Values& now) { return Values{now[0] + 1}; })[0];
    };
    CHECK_REFUSED("result 0 may differ along {\"x\"}", whole_result(as_it_is));
    CHECK_REFUSED("result 0 may differ along {\"x\"}", whole_result(by_device));
    CHECK(text_from(whole_result([](const Value& tile) { return all_reduce(tile, "x") * 2; }), {{1, 2}}) == "6");
    CHECK(text_from(whole_result(as_it_is, /*checks=*/false), {{4}}) == "4");
  }

  TEST_CASE("errors and reports name the line of C++") {
    const Builder builder;
    const Value x = builder.parameter("x", {f32, {8}}, Mesh{{"x", 2}}.shard("x"));
    const Value y = builder.parameter("y", {f32, {3}});
    const auto here = [](int line) { return fmt::format("mistakes.cpp:{}:", line); };
    CHECK_REFUSED(here(__LINE__).c_str(), x + y);
    CHECK_REFUSED(here(__LINE__).c_str(), softmax(x, 1));
    const auto [sorted, line] = std::pair(sort(x), __LINE__);
    const Executable executable = Compiler().compile(builder.build({sorted}), Client::host({.devices = 2}).topology());
    REQUIRE(executable.replications().size() == 1);
    CHECK(mentions(executable.replications()[0].location, here(line)));
  }

  TEST_CASE("ports that cannot work are refused, and an unused donation is reported") {
    const Topology topology = Client::host({.devices = 2}).topology();
    const Mesh mesh{{"x", 2}};
    const auto compiled = [&](const Placement& in, const Placement& out, const Dims& shape) {
      const Builder builder;
      const Value x = builder.parameter("x", {f32, {4, 4}}, in);
      CHECK_REFUSED("named 'x'", builder.parameter("x", f32));
      return Compiler().compile(builder.build({{"y", reshape(x + 1, shape), out}}), topology);
    };
    CHECK_REFUSED("cannot alias result 0, which is f32[16]", compiled({.aliases = 0}, {}, {16}));
    CHECK_REFUSED("aliases result 1", compiled({.aliases = 1}, {}, {4, 4}));
    CHECK_REFUSED("cannot alias result 0, since its sharding is",
                  compiled({.sharding = mesh.shard("x"), .aliases = 0}, {.sharding = mesh.shard()}, {4, 4}));
    const Layout columns = Layout::column_major(2);
    CHECK(compiled({.layout = columns, .aliases = 0}, {.auto_layout = true}, {4, 4}).result("y").layout() == columns);
    CHECK(mentions(compiled({.donated = true}, {}, {16}).to_string(), "donated in vain"));
    CHECK(mentions(compiled({.donated = true}, {}, {4, 4}).to_string(), "donated to result 0"));
  }

  TEST_CASE("a message gives the numbers that were wrong") {
    const Value x = Builder().parameter("x", {f32, {4, 4}});
    CHECK_REFUSED("the starts [-1, 0] must be at least 0", slice(x, {-1, 0}, {2, 2}));
    CHECK_REFUSED("needs 2 starts, one for each dimension, not [0]", slice(x, {0}, {2, 2}));
  }
}

}  // namespace
}  // namespace tessera::test
