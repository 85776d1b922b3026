find_package(Boost 1.74 REQUIRED CONFIG)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

# halp_test(layer sources...) builds one test program for a layer.
function(halp_test layer)
  add_executable(test_${layer} ${ARGN})
  target_include_directories(test_${layer} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${layer} PRIVATE
    halp::${layer} Boost::headers Eigen3::Eigen GTest::gmock GTest::gtest_main)
  # Tests spend their time in the libraries, so a lower level only shortens the build.
  target_compile_options(test_${layer} PRIVATE -O1)
  halp_precompile(test_${layer} gmock/gmock.h random)
  gtest_discover_tests(test_${layer} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

add_subdirectory(emu)
if(numerics IN_LIST halp_layers)
  add_subdirectory(numerics)
endif()
if(NOT experiments IN_LIST halp_layers)
  return() # The other tests use layers above their own.
endif()
foreach(folder nn solvers analysis experiments onnx docs fuzz)
  add_subdirectory(${folder})
endforeach()
if(HALP_HAS_CUDA)
  add_subdirectory(cuda)
endif()
