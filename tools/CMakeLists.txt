find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB command_sources CONFIGURE_DEPENDS ferry/*.cpp)
add_executable(ferry_command ${command_sources})
set_target_properties(ferry_command PROPERTIES OUTPUT_NAME ferry)
target_link_libraries(ferry_command PRIVATE
  ferry ferry_process CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)

if(FERRY_BUILD_BENCH)
  find_library(ZMQ_LIBRARY zmq REQUIRED)
  file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.cpp)
  add_executable(ferry-bench ${bench_sources})
  target_link_libraries(ferry-bench PRIVATE
    ferry_process CAF::io CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json ${ZMQ_LIBRARY})
  add_dependencies(ferry-bench ferry_command)
endif()
