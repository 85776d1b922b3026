find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(tomlplusplus 3.3 REQUIRED)

# All of the program but main() is a library, so that Python takes the same options by the same code.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ../reproduce/*.cpp ../sweep/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(halp_cli STATIC ${sources})
target_include_directories(halp_cli PUBLIC . ..)
target_link_libraries(halp_cli PUBLIC halp::experiments
  PRIVATE halp::support CLI11::CLI11 nlohmann_json::nlohmann_json OpenSSL::Crypto tomlplusplus::tomlplusplus)

add_executable(halp main.cpp)
target_link_libraries(halp PRIVATE halp_cli)

# Nothing in the program itself is hot, and CLI11 takes long to optimise.
foreach(target halp_cli halp)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
