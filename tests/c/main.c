#include <stdio.h>
#include <stdlib.h>

#include "checks.h"

void check(int holds, const char* what, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\nThe last error: %s\n", file, line, what, rondo_last_error());
  _Exit(1);
}

int main(void) {
  test_jobs();
  test_calls();
  test_accumulator();
  return 0;
}
