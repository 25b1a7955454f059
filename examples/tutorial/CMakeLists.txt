cmake_minimum_required(VERSION 3.25)
project(tutorial CXX)

find_package(ferry 0.1 REQUIRED)

foreach(program server client counter)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE ferry::ferry)
endforeach()
