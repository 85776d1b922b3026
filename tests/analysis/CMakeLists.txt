# Hands a run's data to test_audit.py.
add_executable(dump_batches dump_batches.cpp)
target_link_libraries(dump_batches PRIVATE halp_cli)
target_include_directories(dump_batches PRIVATE ${PROJECT_SOURCE_DIR}/experiments/cli/src)
target_compile_options(dump_batches PRIVATE -O1)
