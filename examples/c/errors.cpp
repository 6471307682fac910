// Each thread's last failure.
#include <exception>

#include "boundary.hpp"

namespace {

static_assert(RONDO_INVALID_ARGUMENT == static_cast<int>(rondo::errc::invalid_argument) &&
              RONDO_DEVICE == static_cast<int>(rondo::errc::device));

// The exception owns the text and the ranks, so recording a failure allocates nothing.
struct failure {
  std::exception_ptr exception{};
  const char* message = "";
  const std::vector<int>* ranks = nullptr;
};

thread_local failure last;

}  // namespace

rondo_status rondo_c::record_exception() noexcept {
  last = {.exception = std::current_exception(), .message = "rondo: an unknown exception"};
  try {
    throw;
  } catch (const rondo::error& error) {
    last.message = error.what();
    last.ranks = &error.ranks();
    return static_cast<rondo_status>(error.code());
  } catch (const std::bad_alloc&) {
    last.message = "rondo: out of memory";
    return RONDO_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last.message = error.what();
    return RONDO_OTHER;
  } catch (...) {
    return RONDO_OTHER;
  }
}

const char* rondo_last_error() { return last.message; }

const int* rondo_last_error_ranks(int* count) {
  if (count != nullptr) *count = last.ranks != nullptr ? static_cast<int>(last.ranks->size()) : 0;
  return last.ranks != nullptr ? last.ranks->data() : nullptr;
}

const char* rondo_version() { return rondo::version.data(); }  // NOLINT(bugprone-suspicious-stringview-data-usage)

void rondo_text_destroy(char* text) { delete[] text; }  // NOLINT(readability-non-const-parameter)
