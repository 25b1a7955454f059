# It holds the library's objects, because the shared library hides what the targets call.
add_library(fuzz_targets STATIC targets.cpp answers_target.cpp connection_targets.cpp
  directory_target.cpp)
target_link_libraries(fuzz_targets PUBLIC ferry_base ferry_actors ferry_directory)
target_include_directories(fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR})

add_suite(fuzz_tests replay fuzz_targets test_main)
target_compile_definitions(fuzz_tests PRIVATE CORPUS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/corpus")

# An object in every build, so that it is compiled and linted.
add_library(fuzz_entry OBJECT entry.cpp)
target_link_libraries(fuzz_entry PUBLIC fuzz_targets)
if(FERRY_SANITIZE MATCHES fuzzer)
  add_executable(ferry-fuzz)
  target_link_libraries(ferry-fuzz PRIVATE fuzz_entry)
  target_link_options(ferry-fuzz PRIVATE -fsanitize=fuzzer)
endif()
