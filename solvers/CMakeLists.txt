file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
halp_layer(solvers ${sources})
target_link_libraries(halp_solvers PUBLIC halp::nn)
