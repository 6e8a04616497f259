#pragma once

#include "bindings/argument.h"
#include "training/ledger.h"

// A trainer's state by name. `layout` converts parameters to and from their dense form.
namespace whorl::bindings {

inline Napi::Value ledgerNames(Napi::Env env, const Ledger& ledger) {
  auto names = Napi::Array::New(env);
  for (const Ledger::Entry& entry : ledger.entries()) names[names.Length()] = entry.name;
  return names;
}

inline const Ledger::Entry& ledgerEntry(const Ledger& ledger, Napi::Value name) {
  std::vector<const char*> names;
  for (const Ledger::Entry& entry : ledger.entries()) names.push_back(entry.name.c_str());
  return ledger.entries()[Argument(name, "name").oneOf(names)];
}

// As of the last commit, even while another thread works on the next.
template <class Layout>
Napi::Value readLedger(const Ledger& ledger, const Layout& layout, Napi::Value name) {
  const Ledger::Entry& source = ledgerEntry(ledger, name);
  if (source.format == Ledger::Format::float64) return toTypedArray(name.Env(), ledger.read<double>(source));
  const auto values = ledger.read<float>(source);
  return toTypedArray(name.Env(), source.format == Ledger::Format::parameters ? layout.toDense(values) : values);
}

template <class Layout>
void writeLedger(Ledger& ledger, const Layout& layout, Napi::Value name, Napi::Value given) {
  const Ledger::Entry& target = ledgerEntry(ledger, name);
  const auto finite = [&]<class T>(T, size_t length) {
    const auto values = Argument(given, target.name.c_str()).array<const T>(length);
    requireFinite(values, target.name.c_str());
    return values;
  };
  if (target.format == Ledger::Format::parameters) {
    ledger.write(target, layout.fromDense(finite(float{}, layout.denseSize())).data());
  } else if (target.format == Ledger::Format::float32) {
    ledger.write(target, finite(float{}, target.committed.bytes() / sizeof(float)).data());
  } else {
    ledger.write(target, finite(double{}, target.committed.bytes() / sizeof(double)).data());
  }
}

}  // namespace whorl::bindings
