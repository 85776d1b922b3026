find_package(CURL 7.62 REQUIRED)
find_package(LibArchive REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(Stemmer REQUIRED)
find_package(ZLIB REQUIRED)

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
target_link_libraries(halp_experiments PRIVATE
  CURL::libcurl LibArchive::LibArchive OpenSSL::Crypto Stemmer::stemmer ZLIB::ZLIB)
