find_package(ZLIB REQUIRED)
# Snowball's libstemmer comes with neither a CMake package nor a pkg-config file.
find_path(STEMMER_INCLUDE_DIR libstemmer.h REQUIRED)
find_library(STEMMER_LIBRARY stemmer REQUIRED)

target_sources(halp_experiments PRIVATE
  batching.cpp
  byte_reader.cpp
  cifar10.cpp
  conll.cpp
  conll2000.cpp
  dataset.cpp
  files.cpp
  idx.cpp
  mnist.cpp
  synthetic.cpp)
target_include_directories(halp_experiments SYSTEM PRIVATE ${STEMMER_INCLUDE_DIR})
target_link_libraries(halp_experiments PRIVATE ZLIB::ZLIB ${STEMMER_LIBRARY})
