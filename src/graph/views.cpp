#include "graph/views.hpp"

namespace tessera::detail {

bool only_rearranges(const View& view, const Dims& source) {
  return !view.map.may_miss(source) && std::ranges::all_of(sequence(std::ssize(source)), [&](int64_t d) {
    return source[d] == 1 || view.map.reads[d].is_plain(view.map.shape, source[d]);
  });
}

bool only_permutes(const View& view, const Dims& source) {
  return product(view.map.shape) == product(source) && only_rearranges(view, source);
}

std::optional<Dims> permutation_of(const IndexMap& map, const Dims& source) {
  if (map.shape.size() != source.size() || product(map.shape) != product(source) || map.may_miss(source))
    return std::nullopt;
  Dims units = sequence(std::ssize(source));
  std::erase_if(units, [&](int64_t d) { return map.shape[d] != 1; });
  Dims dims;
  for (const DimRead& read : map.reads) {
    const int64_t extent = source[dims.size()];
    if (extent == 1 ? units.empty() : !read.is_plain(map.shape, extent)) return std::nullopt;
    dims.push_back(extent == 1 ? units.front() : read.terms[0].dim);
    if (extent == 1) units.erase(units.begin());
  }
  return dims;
}

}  // namespace tessera::detail
