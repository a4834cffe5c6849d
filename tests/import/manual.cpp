// Manual regions and their collectives, as Shardy and GSPMD write them.

#include "support/modules.hpp"

namespace tessera::test {
namespace {

std::string combiner(std::string_view ops) {
  return fmt::format("({{ ^bb0(%p: <f32>, %q: <f32>): {} : <f32>\n stablehlo.return %s : <f32> }})", ops);
}
std::string adding() { return combiner("%s = stablehlo.add %p, %q"); }

/// `%out`, from an op of `name` on `operands`.
std::string collective(std::string_view name, std::string_view operands, std::string_view attributes,
                       std::string_view rest) {
  return fmt::format(
      R"(%out = "stablehlo.{}"({}) <{{channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids, {}}}> {})",
      name, operands, attributes, rest);
}

/// What four devices that hold 1, 2, 3 and 4 as `%t` get as `%out`.
std::string on_four(std::string_view ops) {
  const std::string region = fmt::format(R"(%r = sdy.manual_computation(%x) in_shardings=[<@mesh, [{{"x", "y"}}]>]
      out_shardings=[<@mesh, [{{"x", "y"}}]>] manual_axes={{"x", "y"}} (%t: <1xf32>) {{
        %root = stablehlo.constant dense<1> : <1xi32>
        {}
        sdy.return %out : <1xf32>
      }} : (<4xf32>) -> <4xf32>)",
                                         ops);
  return text_from(
      imported_main("%x: <4xf32>", "<4xf32>", region, four_partitions, R"(sdy.mesh @mesh = <["x"=2, "y"=2]>)"),
      {{1, 2, 3, 4}});
}

/// `to`, of `type`, from a marker on `from`, of `from_type`.
std::string marker(std::string_view target, std::string_view to, std::string_view from, std::string_view before,
                   std::string_view after, std::string_view from_type, std::string_view type) {
  return fmt::format(R"({1}_marked = stablehlo.custom_call @Sharding({2}) {{mhlo.sharding = "{3}"}} : ({5}) -> {5}
    {1} = stablehlo.custom_call @SPMD{0}Shape({1}_marked) {{mhlo.sharding = "{4}"}} : ({5}) -> {6}
    )",
                     target, to, from, before, after, from_type, type);
}

TEST_SUITE("import") {
  TEST_CASE("groups may be uneven, or given by axes") {
    const std::string uneven = "replica_groups = dense<[[3, 0, 1], [2, -1, -1]]> : <2x3xi64>";
    const std::string type = ": (<1xf32>) -> <1xf32>";
    CHECK(on_four(collective("all_reduce", "%t", uneven, adding() + type)) == "7 7 3 7");
    CHECK(on_four(collective("collective_broadcast", "%t", uneven, type)) == "4 4 3 4");
    const std::string and_one = combiner(
        "%one = stablehlo.constant dense<1.0> : <f32>\n%u = stablehlo.add %p, %q : <f32>\n%s = stablehlo.add %u, %one");
    CHECK(on_four(collective("all_reduce", "%t", uneven, and_one + type)) == "9 9 3 9");
    for (
        const std::string_view mesh :
        {"@mesh",
         R"(#stablehlo.mesh<axes = [#stablehlo.mesh_axis<name = "x", size = 2>, #stablehlo.mesh_axis<name = "y", size = 2>]>)"}) {
      const std::string groups = fmt::format(
          R"(replica_groups = #stablehlo.replica_group_mesh_axes<mesh = {}, axes = [#stablehlo.axis_ref<name = "x">]>)",
          mesh);
      CHECK(on_four(collective("all_reduce", "%t", groups, adding() + type)) == "4 6 4 6");
    }
  }

  TEST_CASE("a root may be chosen at run time") {
    const std::string pairs = "replica_groups = dense<[[0, 1], [3, 2]]> : <2x2xi64>";
    const std::string rooted = ": (<1xf32>, <1xi32>) -> <1xf32>";
    CHECK(on_four(collective("collective_reduce", "%t", pairs, adding() + ": (<1xf32>) -> <1xf32>")) == "3 0 0 7");
    CHECK(on_four(collective("collective_reduce", "%t, %root", pairs + ", has_dynamic_root = true",
                             adding() + rooted)) == "0 3 7 0");
    CHECK(on_four(collective("collective_broadcast", "%t, %root", pairs + ", has_dynamic_root = true", rooted)) ==
          "2 2 3 3");
  }

  TEST_CASE("GSPMD's markers, with the devices in any order") {
    for (const auto& [order, expected] :
         {std::pair("<=[4]", "10 21 32 43"), {"0,2,1,3", "10 22 31 43"}, {"2,0,3,1", "12 20 33 41"}}) {
      const std::string split = fmt::format("{{devices=[4]{}}}", order);
      const std::string ops = marker("FullToShard", "%t", "%x", split, "{manual}", "<4xf32>", "<1xf32>") + R"(
        %id = stablehlo.partition_id : <ui32>
        %number = stablehlo.convert %id : (<ui32>) -> <f32>
        %row = stablehlo.reshape %number : (<f32>) -> <1xf32>
        %u = stablehlo.add %t, %row : <1xf32>
        )" + marker("ShardToFull", "%r", "%u", "{manual}", split, "<1xf32>", "<4xf32>");
      for (const std::string_view partitions : {four_partitions, std::string_view()})
        CHECK(text_from(imported_main("%x: <4xf32>", "<4xf32>", ops, partitions), {{10, 20, 30, 40}}) == expected);
    }
  }

  TEST_CASE("GSPMD's markers around a loop, manual in one axis") {
    const std::string rows = "{devices=[2,1,2]<=[4] last_tile_dim_replicate}";
    const std::string manual = "{devices=[1,1,2,2]<=[4] last_tile_dims={manual, replicated}}";
    const std::string ops = marker("FullToShard", "%t", "%x", rows, manual, "<2x2xf32>", "<1x2xf32>") + R"(
      %zero = stablehlo.constant dense<0> : <i32>
      %one = stablehlo.constant dense<1> : <i32>
      %loop:2 = stablehlo.while(%i = %zero, %v = %t) : <i32>, <1x2xf32> cond {
        %go = stablehlo.compare LE, %i, %one : (<i32>, <i32>) -> <i1>
        stablehlo.return %go : <i1>
      } do {
        )" +
                            collective("all_reduce", "%v", "replica_groups = dense<[[0, 2], [1, 3]]> : <2x2xi64>",
                                       adding() + ": (<1x2xf32>) -> <1x2xf32>") +
                            R"(
        %next = stablehlo.add %out, %t : <1x2xf32>
        %j = stablehlo.add %i, %one : <i32>
        stablehlo.return %j, %next : <i32>, <1x2xf32>
      }
      )" + marker("ShardToFull", "%r", "%loop#1", manual, rows, "<1x2xf32>", "<2x2xf32>");
    CHECK(text_from(imported_main("%x: <2x2xf32>", "<2x2xf32>", ops, four_partitions), {{1, 2, 10, 20}}) ==
          "34 68 43 86");
  }

  TEST_CASE("a tile cannot leave without its marker") {
    const std::string ops = marker("FullToShard", "%r", "%x", "{devices=[4]<=[4]}", "{manual}", "<4xf32>", "<1xf32>");
    CHECK_REFUSED("without @SPMDShardToFullShape", imported_main("%x: <4xf32>", "<1xf32>", ops, four_partitions));
  }
}

}  // namespace
}  // namespace tessera::test
