find_package(CURL 7.62 REQUIRED)
find_package(LibArchive REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
# Snowball's libstemmer comes with neither a CMake package nor a pkg-config file.
find_path(STEMMER_INCLUDE_DIR libstemmer.h REQUIRED)
find_library(STEMMER_LIBRARY stemmer REQUIRED)

target_sources(halp_experiments PRIVATE
  arrays.cpp
  batching.cpp
  byte_reader.cpp
  cifar10.cpp
  conll.cpp
  conll2000.cpp
  dataset.cpp
  download.cpp
  fetch.cpp
  files.cpp
  idx.cpp
  mnist.cpp
  sources.cpp
  staged_file.cpp
  synthetic.cpp
  tar_reader.cpp)
target_include_directories(halp_experiments SYSTEM PRIVATE ${STEMMER_INCLUDE_DIR})
target_link_libraries(halp_experiments PRIVATE
  CURL::libcurl LibArchive::LibArchive OpenSSL::Crypto ZLIB::ZLIB ${STEMMER_LIBRARY})
