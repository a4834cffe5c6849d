#include "runtime/drivers/host/processor.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace tessera::detail {
namespace {

constexpr std::array<std::string_view, 5> levels{"", "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"};
constexpr int64_t optional_level = 5;

#ifdef __x86_64__
constexpr bool is_x86 = true;
#else
constexpr bool is_x86 = false;
#endif

struct Feature {
  std::string_view name;
  int64_t level;  ///< The first of `levels` that implies it.
  bool present;
  bool pays = true;
};

std::vector<Feature> features() {
#ifdef __x86_64__
  __builtin_cpu_init();
  unsigned ecx = 0;
  unsigned unused = 0;
  __get_cpuid(1, &unused, &unused, &ecx, &unused);
  unsigned newer = 0;
  __get_cpuid_count(7, 1, &newer, &unused, &unused, &unused);
#define TESSERA_FEATURE(name, level) Feature{name, level, __builtin_cpu_supports(name) != 0}
  return {TESSERA_FEATURE("ssse3", 2),
          TESSERA_FEATURE("sse4.2", 2),
          TESSERA_FEATURE("popcnt", 2),
          TESSERA_FEATURE("avx2", 3),
          TESSERA_FEATURE("fma", 3),
          TESSERA_FEATURE("bmi2", 3),
          {"f16c", 3, (ecx & bit_F16C) != 0},
          TESSERA_FEATURE("avx512f", 4),
          TESSERA_FEATURE("avx512bw", 4),
          TESSERA_FEATURE("avx512cd", 4),
          TESSERA_FEATURE("avx512dq", 4),
          TESSERA_FEATURE("avx512vl", 4),
          TESSERA_FEATURE("avx512vnni", optional_level),
          // AVX-512 has the same for wider vectors.
          {"avxvnni", optional_level, (newer & bit_AVXVNNI) != 0, __builtin_cpu_supports("avx512vnni") == 0},
          // Intel's cores take longer for its dot product than for two multiply-adds.
          {"avx512bf16", optional_level, __builtin_cpu_supports("avx512bf16") != 0, __builtin_cpu_is("amd") != 0}};
#undef TESSERA_FEATURE
#else
  return {{"dotprod", optional_level, (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0}};
#endif
}

}  // namespace

TargetDescription host_processor() {
  const std::vector<Feature> known = features();
  TargetDescription target{.platform = "host"};
  int64_t level = optional_level - 1;
  for (const Feature& feature : known) {
    if (!feature.present) level = std::min(level, feature.level - 1);
    else if (feature.level == optional_level && feature.pays) target.features.emplace_back(feature.name);
  }
  target.processor = is_x86 ? levels[level] : "aarch64";
  return target;
}

std::vector<std::string> missing_features(const TargetDescription& target) {
  const std::vector<Feature> known = features();
  const int64_t level = index_of(levels, target.processor);
  if (is_x86 ? level < 1 : target.processor != "aarch64") return {"the instruction set " + target.processor};
  std::vector<std::string> missing = target.features;
  for (const Feature& feature : known) {
    if (feature.present) std::erase(missing, feature.name);
    else if (feature.level <= level) missing.emplace_back(feature.name);
  }
  return missing;
}

}  // namespace tessera::detail
