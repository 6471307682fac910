// The C tests' assertions, which any thread may make.
#ifndef CHECKS_H
#define CHECKS_H

#include <rondo.h>
#include <string.h>

void check(int holds, const char* what, const char* file, int line);

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == RONDO_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(rondo_last_error(), words) != NULL)
#define HOLDS(array, ...) CHECK(memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__})) == 0)

void test_accumulator(void);
void test_calls(void);
void test_jobs(void);

#endif
