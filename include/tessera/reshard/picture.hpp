#pragma once

#include <tessera/core/axis_algebra.hpp>
#include <tessera/core/sharding.hpp>

namespace tessera {

/// A grid of the tiles of an array, each with the devices that hold it. The last dimension runs across, and all the
/// others run down. Long rows, columns and lists of devices are cut short.
inline std::string picture(const TensorType& type, const Sharding& sharding) {
  constexpr std::int64_t most = 8;
  const Sharding fitted = sharding.fitted(type);
  Axes down;
  for (std::int64_t d = 0; d + 1 < type.rank(); ++d) down = detail::joined(down, fitted.axes(d));
  const Axes across = type.rank() == 0 ? Axes{} : fitted.dims().back().axes;
  const Axes spare = detail::spare_axes(fitted.mesh(), detail::joined(down, across));
  const std::int64_t rows = std::min(detail::parts(down), 2 * most);
  const std::int64_t columns = std::min(detail::parts(across), most);

  std::vector<std::vector<std::string>> grid(rows + 1, std::vector<std::string>(columns + 1));
  std::vector<std::size_t> widths(columns + 1);
  detail::for_each_index({rows, columns}, [&](const Dims& cell) {
    const std::int64_t position = detail::position_of(down, cell[0]) + detail::position_of(across, cell[1]);
    const Dims devices = detail::mapped(detail::sequence(std::min(detail::parts(spare), most)), [&](std::int64_t n) {
      return fitted.mesh().device(position + detail::position_of(spare, n));
    });
    Box box = fitted.box(type.shape(), devices[0]);
    if (type.rank() > 0) {
      grid[0][cell[1] + 1] = detail::formatted("{}:{}", box.dims.back().begin, box.dims.back().end);
      box.dims.pop_back();
    }
    if (type.rank() > 1) grid[cell[0] + 1][0] = box.to_string();
    grid[cell[0] + 1][cell[1] + 1] =
        detail::formatted("{}{}", detail::separated(devices, ","), detail::parts(spare) > most ? ",..." : "");
  });
  for (const std::vector<std::string>& row : grid) {
    for (std::size_t n = 0; n < row.size(); ++n) widths[n] = std::max(widths[n], row[n].size());
  }
  std::string rule(widths[0] + 1, ' ');
  for (std::int64_t n = 1; n <= columns; ++n) rule += '+' + std::string(widths[n] + 2, '-');
  std::string text;
  for (const std::vector<std::string>& row : grid) {
    const bool heading = &row == grid.data();
    for (std::size_t n = 0; n < row.size(); ++n)
      text += detail::formatted("{:<{}} {} ", row[n], widths[n], heading ? ' ' : '|');
    text.erase(text.find_last_not_of(' ') + 1);
    text += detail::formatted("{}\n{}+\n", detail::parts(across) > columns ? " ..." : "", rule);
  }
  return detail::parts(down) > rows ? text + "...\n" : text;
}

}  // namespace tessera
