add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE ferry::ferry)

add_executable(actor_echo actor_echo.cpp)
target_link_libraries(actor_echo PRIVATE ferry::ferry)

add_executable(line_count line_count/main.cpp line_count/coordinator.cpp line_count/counter.cpp)
target_link_libraries(line_count PRIVATE ferry::ferry ferry_process)

add_executable(rpc_server rpc_server.cpp)
target_link_libraries(rpc_server PRIVATE ferry::ferry)

add_executable(shuffle shuffle.cpp)
target_link_libraries(shuffle PRIVATE ferry::ferry ferry_process)

add_custom_target(examples DEPENDS hello actor_echo line_count rpc_server shuffle)
