find_package(CURL 7.62 REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(LibArchive REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(Stemmer REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(halp_experiments PRIVATE ${sources})
target_link_libraries(halp_experiments PRIVATE
  CURL::libcurl ICU::uc LibArchive::LibArchive OpenSSL::Crypto Stemmer::stemmer ZLIB::ZLIB)
