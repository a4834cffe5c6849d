// tests/programs/export.py wrote the files. tests/pjrt/ compares many more programs with their text.

#include <fstream>

#include "support/check.hpp"

namespace tessera::test {
namespace {

std::string saved(const std::string& name) {
  std::ifstream file(TESSERA_SOURCE "/tests/programs/" + name, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string replaced(std::string bytes, std::string_view from, std::string_view to) {
  REQUIRE(mentions(bytes, from));
  return bytes.replace(bytes.find(from), from.size(), to);
}

const Numbers counting{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
const std::string quadrupled = "4 8 12 16 20 24 28 32 36 40 44 48 52 56 60 64";

TEST_SUITE("import") {
  TEST_CASE("what jax.export serialises runs, with its shardings and names") {
    const Computation program = import_stablehlo(saved("mixed.export"));
    CHECK(text_from(program, {counting}) == quadrupled + " | 15 14");
    CHECK(program.parameters()[0].name == "x");
    CHECK(program.parameters()[0].placement.sharding.value_or(ShardingConstraint()).spec() == R"([{"x"}, {}])");
  }

  TEST_CASE("the oldest portable bytecode runs") {
    CHECK(text_from(import_stablehlo(saved("mixed.0.9.0.mlirbc")), {counting}) == quadrupled);
  }

  TEST_CASE("an unknown op or version is refused by its name, with the line of the Python") {
    const std::string newer = replaced(saved("mixed.export"), "convolution_v1", "convolution_v7");
    CHECK_REFUSED(R"(model.bin: the op "vhlo.convolution_v7", written by "StableHLO_v1.)",
                  import_stablehlo(newer, "model.bin"));
    CHECK_REFUSED("(from export.py:", import_stablehlo(newer));
    CHECK_REFUSED(R"(version 7 of MLIR's bytecode, written by "StableHLO_v0.9.0")",
                  import_stablehlo(replaced(saved("mixed.0.9.0.mlirbc"), "ML\xEFR\x01", "ML\xEFR\x0F")));
  }

  TEST_CASE("bytecode that is cut short is refused") {
    const std::string bytes = saved("mixed.0.9.0.mlirbc");
    for (std::size_t length = 4; length < bytes.size(); length += 7)
      CHECK_REFUSED("cut short", import_stablehlo(bytes.substr(0, length)));
    CHECK_REFUSED("cut short", import_stablehlo(saved("mixed.export").substr(0, 1000)));
  }

  TEST_CASE("damaged bytecode is read or refused") {
    Random random(1);
    int refused = 0;
    for (const std::string& original : {saved("mixed.export"), saved("mixed.0.9.0.mlirbc")}) {
      for (int trial = 0; trial < 400; ++trial) {
        std::string bytes = original;
        bytes[random.between(0, std::ssize(bytes) - 1)] = static_cast<char>(random.between(0, 255));
        try {
          import_stablehlo(bytes);
        } catch (const ProgramError&) {
          ++refused;
        } catch (const Unsupported&) {
          ++refused;
        }
      }
    }
    CHECK(refused > 100);
  }
}

}  // namespace
}  // namespace tessera::test
