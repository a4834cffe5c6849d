#pragma once

#include <tessera/ir/control.hpp>
#include <tessera/ir/draft.hpp>

namespace tessera {

TESSERA_INLINE Values while_loop(const Values& state, const std::function<Value(const Values&)>& condition,
                                 const Body& body) {
  detail::require(!state.empty(), "while needs a state");
  detail::Draft& draft = state[0].draft();
  const detail::Types types = detail::types_of(state);
  std::vector<detail::Region> regions;
  regions.push_back(
      draft.region(types, [&](const Values& now) { return Values{condition(now)}; }, detail::Draft::Scope::open));
  regions.push_back(draft.region(types, body, detail::Draft::Scope::open));
  return draft.add(detail::While{}, state, std::move(regions));
}

TESSERA_INLINE Values for_loop(const Operand& count, const Values& state,
                               const std::function<Values(const Value&, const Values&)>& body) {
  detail::require(!state.empty(), "a loop needs a state");
  const auto rest = [](const Values& all) { return Values(all.begin() + 1, all.end()); };
  return rest(while_loop(
      detail::joined({state[0].builder().full(i32, 0)}, state), [&](const Values& now) { return now[0] < count; },
      [&](const Values& now) { return detail::joined({now[0] + 1}, body(now[0], rest(now))); }));
}

TESSERA_INLINE Values switch_case(const Value& index, const std::vector<Branch>& branches) {
  detail::Draft& draft = index.draft();
  const auto record = [&](const Branch& branch) {
    return draft.region({}, [&](const Values&) { return branch(); }, detail::Draft::Scope::open);
  };
  return draft.add(detail::Case{}, {index}, detail::mapped(branches, record));
}

TESSERA_INLINE Values if_else(const Value& condition, const Branch& if_true, const Branch& if_false) {
  detail::require(condition.type() == TensorType(i1), "if needs an i1 scalar, not {}", condition.type());
  return switch_case(convert(condition, i32), {if_false, if_true});
}

TESSERA_INLINE Values optimization_barrier(const Values& values) {
  return values.empty() ? values : values[0].draft().add(detail::Barrier{}, values);
}

TESSERA_INLINE Values custom_call(const Builder& builder, std::string name, const Values& operands,
                                  std::vector<TensorType> results, CustomCallOptions options) {
  return builder.draft().add(detail::CustomCall{std::move(name), std::move(results), std::move(options)}, operands);
}

}  // namespace tessera
