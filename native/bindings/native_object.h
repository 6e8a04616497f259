#pragma once

#include <memory>

#include "bindings/instance.h"

namespace whorl::bindings {

// A JavaScript object that owns native `State`, reports its size to V8, and can free it early.
// Work in flight shares the state, so disposal never pulls it from under another thread.
template <class Self, class State>
class NativeObject : public Napi::ObjectWrap<Self> {
 public:
  explicit NativeObject(Call call) : Napi::ObjectWrap<Self>(call) {}

  void Finalize(Napi::BasicEnv env) override { release(env); }

 protected:
  using Wrap = Napi::ObjectWrap<Self>;

  void own(Napi::Env env, std::shared_ptr<State> state, size_t bytes) {
    state_ = std::move(state);
    resize(env, bytes);
  }

  void resize(Napi::Env env, size_t bytes) {
    Napi::MemoryManagement::AdjustExternalMemory(env, static_cast<int64_t>(bytes) - bytes_);
    bytes_ = static_cast<int64_t>(bytes);
  }

  const std::shared_ptr<State>& state() const {
    if (!state_) throw Error("DISPOSED", text("This ", Self::kNoun, " has been disposed"));
    return state_;
  }

  template <Napi::Value (Self::*Method)(Call)>
  static auto method(const char* name) {
    return Wrap::InstanceMethod(name, static_cast<Napi::Value (Self::*)(Call)>(&NativeObject::invoke<Method>));
  }

  static auto disposeMethod() {
    return Wrap::InstanceMethod("dispose", static_cast<void (Self::*)(Call)>(&NativeObject::dispose));
  }

  template <Napi::Value (Self::*Method)(Call)>
  Napi::Value invoke(Call call) {
    return guarded(call.Env(), [&] { return (static_cast<Self*>(this)->*Method)(call); });
  }

  void dispose(Call call) { release(call.Env()); }

 private:
  void release(Napi::BasicEnv env) {
    if (!state_) return;
    state_.reset();
    Napi::MemoryManagement::AdjustExternalMemory(env, -bytes_);
  }

  std::shared_ptr<State> state_;
  int64_t bytes_ = 0;
};

}  // namespace whorl::bindings
