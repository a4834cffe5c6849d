// Checks generated programs against the interpreter: generate [FIRST_SEED [COUNT [PLATFORM [attention|gradients]]]]
// Without the last word, every fourth seed has its gradient checked too. It also runs under mpirun.

#include "support/attention_generator.hpp"
#include "support/differences.hpp"
#include "support/generator.hpp"

namespace {

std::string check(std::string_view kind, std::uint64_t seed, tessera::test::Machine& machine) {
  using namespace tessera::test;
  constexpr std::uint64_t seeds_for_each_gradient = 4;
  if (kind == "attention") return check_attention(seed, machine);
  if (kind == "gradients") return check_generated_gradient(seed, machine);
  tessera::detail::require(kind.empty(), "'{}' is neither attention nor gradients", kind);
  const std::string fault = check_generated(seed, machine);
  return fault.empty() && seed % seeds_for_each_gradient == 0 ? check_generated_gradient(seed, machine) : fault;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::int64_t first = argc > 1 ? tessera::detail::parse_count(argv[1], "the first seed") : 0;
  const std::int64_t count = argc > 2 ? tessera::detail::parse_count(argv[2], "the count") : 1000;
  const auto cluster = tessera::Cluster::is_launched() ? std::optional(tessera::Cluster::mpi()) : std::nullopt;
  tessera::test::Machine machine(argc > 3 ? argv[3] : "host", {.cluster = cluster});
  const std::string_view kind = argc > 4 ? argv[4] : "";
  std::int64_t failed = 0;
  for (std::int64_t seed = first; seed < first + count; ++seed) {
    fmt::print(stderr, "\rseed {}", seed);
    const std::string fault = check(kind, seed, machine);
    if (!fault.empty()) fmt::print("\n{}\n", fault);
    failed += fault.empty() ? 0 : 1;
    std::fflush(stdout);
  }
  fmt::print("\ngenerated programs: {} passed, {} failed\n", count - failed, failed);
  return failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
