# misuse.cpp compiles as it is. Each of its macros turns one line into a mistake, which the compiler
# must reject for the reason given here.
add_library(correct_use OBJECT misuse.cpp)
target_link_libraries(correct_use PRIVATE ferry)

function(must_not_compile name reason)
  string(TOUPPER ${name} macro)
  string(REPLACE "-" "_" macro ${macro})
  add_test(NAME "compile_fail: ${name}"
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -Werror=unused-result -D${macro}
      -I${PROJECT_SOURCE_DIR}/include -c ${CMAKE_CURRENT_SOURCE_DIR}/misuse.cpp -o /dev/null)
  set_tests_properties("compile_fail: ${name}" PROPERTIES
    LABELS compile_fail TIMEOUT 120 ENVIRONMENT LC_ALL=C PASS_REGULAR_EXPRESSION "error: ${reason}")
endfunction()

must_not_compile(copy-a-buffer "[^\n]*deleted[^\n]*Buffer")
must_not_compile(copy-a-handle "[^\n]*deleted[^\n]*Endpoint")
must_not_compile(drop-a-result "ignoring return[^\n]*nodiscard")
must_not_compile(drop-a-future "ignoring return[^\n]*nodiscard")
must_not_compile(view-a-temporary "[^\n]*deleted[^\n]*bytes")
must_not_compile(view-through-a-temporary-result "[^\n]*deleted[^\n]*->")
must_not_compile(spawn-a-plain-function "no matching[^\n]*spawn.*TaskFunction")
must_not_compile(post-a-coroutine "static assertion failed[^\n]*never run")
must_not_compile(continue-with-a-coroutine "static assertion failed[^\n]*never run")
must_not_compile(leave-an-atomic-without-a-width "no matching[^\n]*atomic")
must_not_compile(send-a-pointer "no matching[^\n]*send_value.*WireSafe")
must_not_compile(send-a-struct-that-did-not-opt-in "no matching[^\n]*send_value.*WireSafe")
must_not_compile(adopt-a-view "no matching[^\n]*adopt.*Adoptable")
must_not_compile(close-without-consuming "[^\n]*(close[^\n]*lvalue|as 'this' argument)")
must_not_compile(call-with-another-type "no matching[^\n]*call")
must_not_compile(serve-with-another-reply "static assertion failed[^\n]*returns the reply's type")
must_not_compile(put-a-pointer-in-a-method "static assertion failed[^\n]*cannot be part of a method")
must_not_compile(await-a-named-task "static assertion failed[^\n]*write co_await std::move")
must_not_compile(try-in-a-void-task "[^\n]*to_return_an_error_make_it_a_Task_of_Result_void")

# The same for misuse of actors. There are few such cases, because CAF's headers are slow.
target_sources(correct_use PRIVATE actor_misuse.cpp)
add_test(NAME "compile_fail: request-what-the-interface-lacks"
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -w -DREQUEST_WHAT_THE_INTERFACE_LACKS
    "-I$<JOIN:$<TARGET_PROPERTY:correct_use,INCLUDE_DIRECTORIES>,;-I>"
    ${CMAKE_CURRENT_SOURCE_DIR}/actor_misuse.cpp
  COMMAND_EXPAND_LISTS)
set_tests_properties("compile_fail: request-what-the-interface-lacks" PROPERTIES
  LABELS compile_fail TIMEOUT 120 ENVIRONMENT LC_ALL=C
  PASS_REGULAR_EXPRESSION "error: static assertion failed[^\n]*no request with these argument types")
