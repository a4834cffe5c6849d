#pragma once

#include <source_location>

#include <tessera/core/error.hpp>

namespace tessera {

class Builder;
class Value;

/// The line of C++ that calls a function of the builder, for errors and reports. Left to its default it is yours; a
/// helper of your own may take one and pass it on.
struct Caller {
  std::source_location place;

  Caller(std::source_location where = std::source_location::current()) : place(where) {}
};

namespace detail {

class Draft;

/// While it lives, new ops count as written by its caller. Only the outermost one has an effect.
class TESSERA_API Attribution {
public:
  TESSERA_DEFERRED Attribution(Caller caller, const Builder& builder);
  TESSERA_DEFERRED Attribution(Caller caller, const Value& operand);
  TESSERA_DEFERRED Attribution(Caller caller, const std::vector<Value>& operands);
  Attribution(const Attribution&) = delete;
  Attribution& operator=(const Attribution&) = delete;
  ~Attribution() { end(); }

  TESSERA_DEFERRED const Location& location() const;

private:
  TESSERA_DEFERRED Attribution(Caller caller, Draft* draft);
  TESSERA_DEFERRED void end();

  Draft* draft_;  ///< Null if there is no operand to name one.
  bool outermost_ = false;
  Location otherwise_;
};

/// Runs the body of a public function, whose ops and errors get the place of `caller`. `owner` names the builder.
template <class Owner, class Action>
auto for_caller(Caller caller, const Owner& owner, const Action& action) {
  const Attribution attribution(caller, owner);
  return at(attribution.location(), action);
}

}  // namespace detail
}  // namespace tessera
