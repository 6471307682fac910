# Each target's corpus is the folder of its name.
add_custom_target(fuzzers)
foreach(name control_messages data_framing handshake launcher_text stream_segments)
  rondo_program(fuzz-${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_compile_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz-${name})
endforeach()
