find_package(LibArchive REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
halp_test(experiments ${sources})
halp_precompile(test_experiments filesystem fstream halp/experiments/dataset.hpp)
target_link_libraries(test_experiments PRIVATE
  halp_sweep LibArchive::LibArchive Threads::Threads ZLIB::ZLIB)
