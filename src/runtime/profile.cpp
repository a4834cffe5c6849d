#include <fmt/format.h>

#include <algorithm>
#include <map>

#include <tessera/runtime/profile.hpp>

namespace tessera {

std::string Profile::table() const {
  struct Row {
    StepTime total;
    std::int64_t runs = 0;
  };
  std::map<std::string, Row> by_label;
  double seconds = 0;
  for (const StepTime& step : steps) {
    Row& row = by_label[step.label];
    row = {{step.step, step.label, 0, row.total.seconds + step.seconds, row.total.flops + step.flops,
            row.total.bytes + step.bytes},
           row.runs + 1};
    seconds += step.seconds;
  }
  std::vector<Row> rows;
  rows.reserve(by_label.size());
  for (const auto& [label, row] : by_label) rows.push_back(row);
  std::stable_sort(rows.begin(), rows.end(),
                   [](const Row& a, const Row& b) { return a.total.seconds > b.total.seconds; });
  std::string text = fmt::format("{:>10} {:>6} {:>5} {:>8} {:>7}  step\n", "us", "share", "runs", "GFLOP/s", "GB/s");
  for (const auto& [total, runs] : rows) {
    const double giga = std::max(total.seconds, 1e-9) * 1e9;
    text += fmt::format("{:10.1f} {:5.1f}% {:5} {:8.1f} {:7.1f}  {}\n", total.seconds * 1e6,
                        100 * total.seconds / std::max(seconds, 1e-9), runs, static_cast<double>(total.flops) / giga,
                        static_cast<double>(total.bytes) / giga, total.label);
  }
  return text + fmt::format("{:10.1f} in all, {} bytes moved\n", seconds * 1e6, bytes_moved);
}

}  // namespace tessera
