// Daemon threads when the interpreter ends.
//
// Before 3.14, Python ends a daemon thread that wants the GIL by unwinding its stack. The destructors here and in
// nanobind would then use Python without the GIL. So such a thread waits for the process to end instead, as it does
// from 3.14 on.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>

namespace rondo_python {

// The thread that ends the interpreter, once the program's own exit handlers have run.
inline std::atomic<unsigned long> exiting_thread = 0;

inline bool is_orphaned_thread() {
  const unsigned long exiting = exiting_thread.load(std::memory_order_relaxed);
  return exiting != 0 && exiting != PyThread_get_thread_ident();
}

// The caller must not hold the GIL.
[[noreturn]] inline void wait_for_process_exit() {
  for (;;) ::pause();
}

// Runs a function of Python's C interface that may take the GIL, and parks the thread if Python starts to unwind it.
// It is not inlined, because inside a noexcept function the guard's destructor might not run.
template <class Action>
[[gnu::noinline]] auto without_unwinding(const Action& action) {
  struct guard {
    bool returned = false;
    ~guard() {
      if (!returned) wait_for_process_exit();
    }
  } unwinding;
  const auto result = action();
  unwinding.returned = true;
  return result;
}

inline void reacquire_gil(PyThreadState* thread) {
  if (is_orphaned_thread()) wait_for_process_exit();
  without_unwinding([&] {
    PyEval_RestoreThread(thread);
    return true;
  });
}

// Parks a thread whose communicator the exiting interpreter has destroyed. If it raised instead, printing its traceback
// could leave stderr locked.
inline void stop_if_orphaned() {
  if (!is_orphaned_thread()) return;
  PyEval_SaveThread();
  wait_for_process_exit();
}

}  // namespace rondo_python
