#pragma once

#include <napi.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/limits.h"

namespace whorl::bindings {

template <class T>
struct ArrayType;
template <>
struct ArrayType<float> {
  static constexpr napi_typedarray_type tag = napi_float32_array;
};
template <>
struct ArrayType<double> {
  static constexpr napi_typedarray_type tag = napi_float64_array;
};
template <>
struct ArrayType<int32_t> {
  static constexpr napi_typedarray_type tag = napi_int32_array;
};
template <>
struct ArrayType<uint8_t> {
  static constexpr napi_typedarray_type tag = napi_uint8_array;
};

struct ArrayView {
  napi_typedarray_type type;
  void* data;
  size_t length;
};

std::optional<ArrayView> findTypedArray(Napi::Value value);
std::string describe(const ArrayView& array);

// A JavaScript value and the name that errors call it by. Each accessor checks or throws.
//
// Only field() and items() can run JavaScript, which could detach a buffer: take no span before calling them.
class Argument {
 public:
  Argument(Napi::Value value, const char* name) : value_(value), name_(name) {}

  // An array for an operation to use, whose spans are in the backend's memory: the host may not read through them.
  static Argument operand(Napi::Value value, const char* name);

  bool absent() const { return value_.IsUndefined(); }
  bool isNull() const { return value_.IsNull(); }
  Argument field(const char* name) const;
  // The elements of a plain array.
  std::vector<Argument> items(size_t fewest, size_t most) const;

  bool boolean() const;
  double number(double low, double high) const;
  float real(double low, double high) const { return static_cast<float>(number(low, high)); }
  int64_t safeInteger(int64_t low = 0, int64_t high = limits::kSafeInteger) const;
  int integer(int low, int high) const { return static_cast<int>(safeInteger(low, high)); }
  std::string string() const;
  // The index of the value among `names`.
  int oneOf(std::span<const char* const> names) const;

  // The array's own memory, valid until JavaScript next runs.
  template <class T>
  std::span<T> array() const {
    const ArrayView found = view(ArrayType<std::remove_const_t<T>>::tag);
    return {static_cast<T*>(found.data), found.length};
  }

  template <class T>
  std::span<T> array(size_t length, const char* why = nullptr) const {
    const std::span<T> values = array<T>();
    if (values.size() != length) throw refuse(text("of length ", length, why ? text(" (", why, ")") : ""));
    return values;
  }

  // Empty when absent.
  template <class T>
  std::span<T> optionalArray(size_t length, const char* why = nullptr) const {
    return absent() ? std::span<T>() : array<T>(length, why);
  }

  // A Float32Array of whole rows.
  struct Rows {
    std::span<const float> values;
    int count;
  };
  Rows rows(size_t width, const char* widthName) const;

  // A copy of an Int32Array.
  std::vector<int32_t> integers(size_t mostEntries, int low, int high) const;

  Error refuse(const std::string& expected) const;

 private:
  ArrayView view(napi_typedarray_type type) const;

  Napi::Value value_;
  const char* name_;
  std::optional<ArrayView> (*findArray_)(Napi::Value) = findTypedArray;
};

std::string describeNumber(double value);

// Null for an empty span, which is how operations are told that an array is absent.
template <class T>
T* addressOf(std::span<T> values) {
  return values.empty() ? nullptr : values.data();
}

void requireWithin(std::span<const int32_t> values, const char* name, int low, int high);

template <class Values>
void requireFinite(const Values& values, const char* name) {
  for (size_t index = 0; index < values.size(); ++index) {
    if (std::isfinite(values[index])) continue;
    throw Error("NON_FINITE", text(name, "[", index, "] must be finite; got ", describeNumber(values[index])));
  }
}

template <class T>
Napi::Value toTypedArray(Napi::Env env, const std::vector<T>& values) {
  auto array = Napi::TypedArrayOf<T>::New(env, values.size(), ArrayType<T>::tag);
  std::copy(values.begin(), values.end(), array.Data());
  return array;
}

}  // namespace whorl::bindings
