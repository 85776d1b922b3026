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
  csv.cpp
  csv_layout.cpp
  csv_records.cpp
  dataset.cpp
  download.cpp
  fetch.cpp
  file_examples.cpp
  files.cpp
  idx.cpp
  libsvm.cpp
  mnist.cpp
  npy.cpp
  npz.cpp
  number_text.cpp
  own_data.cpp
  sources.cpp
  staged_file.cpp
  synthetic.cpp
  tar_reader.cpp
  text_reader.cpp)
target_link_libraries(halp_experiments PRIVATE
  CURL::libcurl LibArchive::LibArchive OpenSSL::Crypto Stemmer::stemmer ZLIB::ZLIB)
