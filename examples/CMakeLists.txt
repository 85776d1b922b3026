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

# Algorithms in a LowFloat need only halp::emu, and the second Eigen too.
add_executable(stagnation stagnation.cpp)
target_link_libraries(stagnation PRIVATE halp::emu)
find_package(Eigen3 QUIET NO_MODULE)
if(TARGET Eigen3::Eigen)
  add_executable(iterative_refinement iterative_refinement.cpp)
  target_link_libraries(iterative_refinement PRIVATE halp::emu Eigen3::Eigen)
  target_compile_options(iterative_refinement PRIVATE -O1) # More only lengthens the build.
else()
  message(STATUS "Leaving out the example iterative_refinement: Eigen was not found")
endif()
