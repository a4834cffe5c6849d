// Checks generated programs against the interpreter: generate [FIRST_SEED [COUNT [PLATFORM [attention]]]]
// It also runs under mpirun.

#include "support/attention_generator.hpp"
#include "support/generator.hpp"

int main(int argc, char** argv) try {
  const std::int64_t first = argc > 1 ? tessera::detail::parse_count(argv[1], "the first seed") : 0;
  const std::int64_t count = argc > 2 ? tessera::detail::parse_count(argv[2], "the count") : 1000;
  const auto cluster = tessera::Cluster::is_launched() ? std::optional(tessera::Cluster::mpi()) : std::nullopt;
  tessera::test::Machine machine(argc > 3 ? argv[3] : "host", {.cluster = cluster});
  const bool is_attention = argc > 4 && std::string_view(argv[4]) == "attention";
  const auto check = is_attention ? tessera::test::check_attention : tessera::test::check_generated;
  std::int64_t failed = 0;
  for (std::int64_t seed = first; seed < first + count; ++seed) {
    fmt::print(stderr, "\rseed {}", seed);
    const std::string fault = check(seed, machine);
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
