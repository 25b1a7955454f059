# These link only ferry::ferry, so the compiler finds no header of the tree but the installed ones.
set(examples actor_echo data_parallel file_transfer hello key_value kv_cache own_system rpc_server
  shuffle work_farm)
find_path(ASIO_INCLUDE_DIR asio.hpp)
if(ASIO_INCLUDE_DIR)
  list(APPEND examples asio_loop)
  include_directories(SYSTEM ${ASIO_INCLUDE_DIR})
endif()
foreach(example ${examples})
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE ferry::ferry)
endforeach()

add_executable(line_count line_count/main.cpp line_count/coordinator.cpp line_count/counter.cpp)
target_link_libraries(line_count PRIVATE ferry::ferry)

add_executable(order_service order_service/main.cpp order_service/front.cpp order_service/service.cpp)
target_link_libraries(order_service PRIVATE ferry::ferry)

add_executable(inference inference/main.cpp inference/demo.cpp inference/router.cpp inference/decode.cpp
  inference/prefill.cpp)
target_link_libraries(inference PRIVATE ferry::ferry)

# The tutorial's project is built against an installed Ferry by tests/consumer/run.
add_library(tutorial OBJECT tutorial/client.cpp tutorial/server.cpp tutorial/counter.cpp)
target_link_libraries(tutorial PRIVATE ferry::ferry)
set_target_properties(tutorial PROPERTIES UNITY_BUILD OFF EXCLUDE_FROM_ALL ON)

add_custom_target(examples DEPENDS ${examples} inference line_count order_service)
