#include "simulator/gpu/shadow.hpp"

namespace simulator {

void Shadow::Page::refine(int finer) {
  if (finer >= shift) return;
  std::vector<Cell> refined(page_bytes >> finer);
  for (std::size_t n = 0; n < refined.size(); ++n) refined[n] = cells[n >> (shift - finer)];
  cells = std::move(refined);
  shift = finer;
}

void Shadow::for_each(Interval range, const std::function<void(Cell&, Interval)>& visit) {
  for (int64_t at = range.begin; at < range.end;) {
    const int64_t end = std::min(range.end, round_up(at + 1, page_bytes));
    Page& page = pages_[at >> page_shift];
    page.refine(std::countr_zero(static_cast<Bits>(at | end)));
    const int64_t step = int64_t{1} << page.shift;
    for (; at < end; at += step) visit(page.cells[(at & (page_bytes - 1)) >> page.shift], {at, at + step});
  }
}

void Shadow::set(Interval range, Cell value) {
  for (int64_t page = ceil_div(range.begin, page_bytes); page < range.end / page_bytes; ++page)
    pages_[page] = {page_shift, {value}};
  for_each(range, [&](Cell& cell, Interval /*bytes*/) { cell = value; });
}

void Shadow::clear() {
  for (Page& page : pages_) std::fill(page.cells.begin(), page.cells.end(), Cell{});
}

void Horizon::advance(std::size_t stream, Time time) {
  if (stream >= ends_.size()) ends_.resize(stream + 1);
  ends_[stream] = std::max(ends_[stream], time);
}

void Horizon::join(const Horizon& other) {
  for (std::size_t stream = 0; stream < other.ends_.size(); ++stream) advance(stream, other.ends_[stream]);
}

}  // namespace simulator
