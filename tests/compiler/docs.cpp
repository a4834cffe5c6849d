// The dumps that docs/architecture.md shows are real.

#include <sstream>

#include "support/check.hpp"
#include "support/pending_file.hpp"

namespace tessera::test {
namespace {

/// Whether `text` has the pieces of `excerpt` between its dots and line breaks, in their order.
bool has_excerpt(std::string_view text, std::string_view excerpt) {
  constexpr std::string_view dots = "...";
  while (!excerpt.empty()) {
    const std::size_t end = std::min({excerpt.find(dots), excerpt.find('\n'), excerpt.size()});
    std::string_view piece = excerpt.substr(0, end);
    excerpt.remove_prefix(std::min(excerpt.size(), end + (excerpt.substr(end).starts_with(dots) ? dots.size() : 1)));
    piece.remove_prefix(std::min(piece.find_first_not_of(' '), piece.size()));
    piece.remove_suffix(piece.size() - (piece.find_last_not_of(' ') + 1));
    if (!mentions(text, piece)) return false;
    text.remove_prefix(text.find(piece) + piece.size());
  }
  return true;
}

TEST_CASE("the architecture's dumps are those of today's compiler" * doctest::test_suite("compiler")) {
  const detail::TemporaryFolder folder;
  const auto dump = [&](const Computation& program, const Topology& topology, const std::string& name) {
    Compiler().compile(program, topology, {.dump = folder / "all"});
    std::filesystem::rename(folder / ("all/" + program.name() + ".0"), folder / name);
  };
  const Builder rows{"softmax"};
  const Value x = rows.parameter("x", {f32, {512, 1024}}, Mesh{{"x", 2}}.shard("x"));
  const Computation weights = rows.build({{"y", softmax(x)}});
  dump(weights, Topology::host("x86-64-v3", {1, 2}), "dump");
  dump(weights, Topology::cuda("sm_90", {1, 2}), "dump/cuda");

  const Builder layer{"layer"};
  const Value a = layer.parameter("a", {f32, {64, 48}});
  const Value sums = matmul(a, layer.parameter("b", {f32, {48, 64}}));
  dump(layer.build({relu(sums + layer.parameter("bias", {f32, {64}}))}), Topology::cuda("sm_90"), "dump/product");

  // A fence with a word after its language names the file.
  std::istringstream page(detail::read_file(TESSERA_SOURCE "/docs/architecture.md"));
  int excerpts = 0;
  for (std::string fence; std::getline(page, fence);) {
    if (!fence.starts_with("```") || !mentions(fence, " ")) continue;
    std::string excerpt;
    for (std::string line; std::getline(page, line) && line != "```";) excerpt += line + '\n';
    const std::string text = detail::read_file(folder / ("dump/" + fence.substr(fence.find(' ') + 1)));
    CHECK_MESSAGE(has_excerpt(text, excerpt), fence, " is now\n", text);
    ++excerpts;
  }
  CHECK(excerpts > 0);
}

}  // namespace
}  // namespace tessera::test
