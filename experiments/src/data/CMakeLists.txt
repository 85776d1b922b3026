find_package(ZLIB REQUIRED)

target_sources(halp_experiments PRIVATE
  batching.cpp
  byte_reader.cpp
  dataset.cpp
  idx.cpp
  mnist.cpp
  synthetic.cpp)
target_link_libraries(halp_experiments PRIVATE ZLIB::ZLIB)
