// Including checked.hpp would compile the library once more.
extern "C" int check_detected_job();  // NOLINT(readability-redundant-declaration)

int main() { return check_detected_job(); }
