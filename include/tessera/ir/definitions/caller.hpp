#pragma once

#include <tessera/ir/draft.hpp>

namespace tessera::detail {

/// It shares the name of the file with `last` if it can.
inline Location location_of(Caller caller, const Location& last = {}) {
  const char* file = caller.place.file_name();
  return {last.file && *last.file == file ? last.file : std::make_shared<const std::string>(file),
          static_cast<int>(caller.place.line()), static_cast<int>(caller.place.column())};
}

inline Draft* draft_of(Caller caller, const Value& operand) {
  if (operand.id() >= 0) return &operand.draft();
  return at(location_of(caller), [&] { return &operand.draft(); });
}

template <int>
Attribution::Attribution(Caller caller, const Builder& builder) : Attribution(caller, &builder.draft()) {}

template <int>
Attribution::Attribution(Caller caller, const Value& operand) : Attribution(caller, draft_of(caller, operand)) {}

template <int>
Attribution::Attribution(Caller caller, const Values& operands)
    : Attribution(caller, operands.empty() ? nullptr : draft_of(caller, operands[0])) {}

template <int>
Attribution::Attribution(Caller caller, Draft* draft) : draft_(draft) {
  if (draft_ == nullptr) {
    otherwise_ = location_of(caller);
  } else if (draft_->follows_callers && !draft_->in_call) {
    draft_->location = location_of(caller, draft_->location);
    draft_->in_call = true;
    outermost_ = true;
  }
}

template <int>
void Attribution::end() {
  if (outermost_) draft_->in_call = false;
}

template <int>
const Location& Attribution::location() const {
  return draft_ != nullptr ? draft_->location : otherwise_;
}

}  // namespace tessera::detail
