find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(halp ${sources})
target_link_libraries(halp PRIVATE halp::experiments CLI11::CLI11)
# Nothing in the program itself is hot, and CLI11 takes long to optimise.
target_compile_options(halp PRIVATE $<$<CONFIG:Release>:-O1>)
