set(plain_examples hello actor_echo key_value rpc_server)
foreach(example ${plain_examples} kv_cache shuffle work_farm)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE ferry::ferry)
endforeach()
target_link_libraries(kv_cache PRIVATE ferry_process)
target_link_libraries(shuffle PRIVATE ferry_process)
target_link_libraries(work_farm PRIVATE ferry_process)

add_executable(line_count line_count/main.cpp line_count/coordinator.cpp line_count/counter.cpp)
target_link_libraries(line_count PRIVATE ferry::ferry ferry_process)

add_custom_target(examples DEPENDS ${plain_examples} kv_cache shuffle work_farm line_count)
