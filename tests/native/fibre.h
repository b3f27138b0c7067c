// A stack to switch to, which ThreadSanitizer treats as a separate thread.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#include <cstddef>

// These are null unless ThreadSanitizer is linked in.
extern "C" {
__attribute__((weak)) void* __tsan_get_current_fiber();
__attribute__((weak)) void* __tsan_create_fiber(unsigned flags);
__attribute__((weak)) void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}

namespace mmvoxel {
namespace emulator {

#ifdef __x86_64__
// swapcontext also saves the signal mask, with a system call that would be most of the time.
__attribute__((naked, noinline, noipa)) static void switch_stacks(void** /*from*/, void* /*to*/) {
  asm("push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov %rsi, %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx;"
      "pop %rax; jmp *%rax");
}
#endif

class Fibre {
 public:
  // Makes this the place that the calling thread can come back to.
  void adopt_caller() {
    if (__tsan_get_current_fiber) checked_as_ = __tsan_get_current_fiber();
  }

  // `entry` runs at the first switch to this fibre, and must never return.
  void create(void (*entry)()) {
    constexpr size_t kBytes = 256 << 10;
    char* stack = static_cast<char*>(
        mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (__tsan_create_fiber) checked_as_ = __tsan_create_fiber(0);
#ifdef __x86_64__
    void** top = reinterpret_cast<void**>(stack + kBytes);
    top[-2] = reinterpret_cast<void*>(entry);  // the stack is then aligned as after a call
    context_ = top - 2 - 6;
#else
    getcontext(&context_);
    context_.uc_stack = {stack, 0, kBytes};
    makecontext(&context_, entry, 0);
#endif
  }

  void switch_to(Fibre& other) {
    constexpr unsigned kWithoutOrdering = 1;
    if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(other.checked_as_, kWithoutOrdering);
#ifdef __x86_64__
    switch_stacks(&context_, other.context_);
#else
    swapcontext(&context_, &other.context_);
#endif
  }

 private:
#ifdef __x86_64__
  void* context_;
#else
  ucontext_t context_;
#endif
  void* checked_as_;
};

}  // namespace emulator
}  // namespace mmvoxel
