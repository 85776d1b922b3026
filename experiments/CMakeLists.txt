# A folder for each job, with its private files in src/ and what it offers the others in include/.
# Of those headers, the ones in include/halp/ are installed.
find_package(CLI11 REQUIRED)
find_package(CURL 7.62 REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(LibArchive REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OnnxProto REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(Stemmer REQUIRED)
find_package(tomlplusplus 3.3 REQUIRED)
find_package(ZLIB REQUIRED)

# halp_add_jobs(target jobs...) builds those folders into the target.
function(halp_add_jobs target)
  foreach(job IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS ${job}/src/*.cpp)
    list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
    target_sources(${target} PRIVATE ${sources})
    target_include_directories(${target} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${job}/include>)
    if(NOT job MATCHES "readers|datasets") # Nothing else is hot, and it takes long to optimise.
      set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
    endif()
  endforeach()
endfunction()

halp_layer(experiments)
halp_add_jobs(halp_experiments readers onnx datasets run selftest)
target_link_libraries(halp_experiments
  PUBLIC halp::analysis
  PRIVATE halp::support $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> CURL::libcurl ICU::uc
          LibArchive::LibArchive OnnxProto::onnx_proto OpenSSL::Crypto Stemmer::stemmer ZLIB::ZLIB)
set_property(SOURCE run/src/record.cpp PROPERTY
  COMPILE_DEFINITIONS "HALP_VERSION=\"${PROJECT_VERSION}\"")

add_library(halp_sweep STATIC)
halp_add_jobs(halp_sweep sweep reproduce)
target_link_libraries(halp_sweep
  PUBLIC halp::experiments halp::support
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto tomlplusplus::tomlplusplus)

add_library(halp_blame STATIC)
halp_add_jobs(halp_blame blame)
target_link_libraries(halp_blame
  PUBLIC halp::experiments halp::support
  PRIVATE nlohmann_json::nlohmann_json)

# All of the program but main(), which the tests link to a stand-in for CUDA too.
add_library(halp_cli STATIC)
halp_add_jobs(halp_cli cli)
target_link_libraries(halp_cli
  PUBLIC halp_blame halp_sweep
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(halp cli/src/main.cpp)
target_link_libraries(halp PRIVATE halp_cli)

if(HALP_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
