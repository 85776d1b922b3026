find_package(nlohmann_json REQUIRED)

# Runs ONNX's own test cases for test_operators.py.
add_executable(onnx_outputs outputs.cpp)
target_include_directories(onnx_outputs PRIVATE ${PROJECT_SOURCE_DIR}/experiments/onnx/src)
target_link_libraries(onnx_outputs PRIVATE halp::experiments nlohmann_json::nlohmann_json)
target_compile_options(onnx_outputs PRIVATE -O0)
