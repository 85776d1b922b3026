# Files, processes and text, for the layers that deal with the outside. Its headers are not installed.
find_package(fmt REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(halp_support STATIC ${sources})
add_library(halp::support ALIAS halp_support)
set_target_properties(halp_support PROPERTIES EXPORT_NAME support)
target_include_directories(halp_support PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(halp_support PRIVATE halp::emu)
install(TARGETS halp_support EXPORT halp-analysis ARCHIVE COMPONENT halp_development)
