# The examples, as a project of its own that uses an installed halp:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(halp_examples CXX)
if(NOT TARGET halp::experiments)
  find_package(halp REQUIRED COMPONENTS experiments)
endif()

enable_testing()
foreach(example custom_activation custom_objective custom_solver custom_update_rule)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE halp::experiments)
  target_compile_options(${example} PRIVATE -O1) # Their time goes to the library.
  add_test(NAME Example.${example} COMMAND ${example})
endforeach()
