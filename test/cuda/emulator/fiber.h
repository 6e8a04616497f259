#pragma once

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <memory>

namespace emulator {

// A thread of a kernel: a function on a stack of its own, which runs only between resume() and its next yield().
class Fiber {
 public:
  // `run` never returns.
  explicit Fiber(void (*run)()) : run_(run), stack_(new char[kStackBytes]) {
    ASAN_UNPOISON_MEMORY_REGION(stack_.get(), kStackBytes);
  }

  void resume() {
    current_ = this;
    void* sanitizerState;
    __sanitizer_start_switch_fiber(&sanitizerState, stack_.get(), kStackBytes);
    transfer(caller_, started_ ? own_ : nullptr);
    __sanitizer_finish_switch_fiber(sanitizerState, nullptr, nullptr);
  }

  void yield() {
    void* sanitizerState;
    __sanitizer_start_switch_fiber(&sanitizerState, callerStack_, callerStackBytes_);
    transfer(own_, caller_);
    __sanitizer_finish_switch_fiber(sanitizerState, &callerStack_, &callerStackBytes_);
  }

 private:
  // The compiler's own jumps, since swapcontext() makes a system call each time. It only starts a fiber here.
  [[gnu::noinline, gnu::no_sanitize_address]] void transfer(void** from, void** to) {
    if (__builtin_setjmp(from) == 0) to ? jump(to) : start();
  }

  [[gnu::noinline, gnu::no_sanitize_address]] static void jump(void** to) { __builtin_longjmp(to, 1); }

  [[gnu::noinline, gnu::no_sanitize_address]] void start() {
    started_ = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack_.get(), .ss_flags = 0, .ss_size = kStackBytes};
    makecontext(&context, enter, 0);
    setcontext(&context);
  }

  static void enter() {
    __sanitizer_finish_switch_fiber(nullptr, &current_->callerStack_, &current_->callerStackBytes_);
    current_->run_();
  }

  static constexpr size_t kStackBytes = 96 << 10;
  static inline thread_local Fiber* current_ = nullptr;

  void (*run_)();
  std::unique_ptr<char[]> stack_;
  bool started_ = false;
  void *own_[5], *caller_[5];
  const void* callerStack_ = nullptr;
  size_t callerStackBytes_ = 0;
};

}  // namespace emulator
