extern "C" int check_detected_job();

int main() { return check_detected_job(); }
