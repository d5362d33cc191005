# Where the libraries come from: their makers' releases, or else Debian's copies. Some of those are
# older, and they are the oldest that Pumice builds with.
include(FetchContent)

# Behind a firewall, the archive that apt uses is often all that can be reached.
if(NOT DEFINED PUMICE_DEBIAN_ARCHIVE)
  set(archive "")
  execute_process(COMMAND apt-get update --print-uris OUTPUT_VARIABLE listed ERROR_QUIET)
  if(listed MATCHES "'(http[^']*/debian)/dists/")
    set(archive ${CMAKE_MATCH_1})
    file(DOWNLOAD https://github.com/robots.txt STATUS status TIMEOUT 20)
    if(status MATCHES "^0;")
      set(archive "")
    endif()
  endif()
  set(PUMICE_DEBIAN_ARCHIVE "${archive}" CACHE STRING "A Debian archive to fetch from, in place of GitHub")
endif()

# Further arguments go to FetchContent_Declare. No library's own CMake file runs until it is added.
function(declare_source name release release_hash debian debian_hash)
  if(PUMICE_DEBIAN_ARCHIVE)
    set(from URL ${PUMICE_DEBIAN_ARCHIVE}/pool/main/${debian} URL_HASH SHA256=${debian_hash})
  else()
    set(from URL https://github.com/${release} URL_HASH SHA256=${release_hash})
  endif()
  FetchContent_Declare(${name} ${from} SOURCE_SUBDIR none ${ARGN})
endfunction()

declare_source(
  glslang
  KhronosGroup/glslang/archive/16.2.0.tar.gz
  01985335785c97906a91afe3cb5ee015997696181ec6c125bab5555602ba08e2
  g/glslang/glslang_16.2.0.orig.tar.gz
  01985335785c97906a91afe3cb5ee015997696181ec6c125bab5555602ba08e2)
declare_source(
  spirv_tools
  KhronosGroup/SPIRV-Tools/archive/refs/tags/v2026.1.tar.gz
  35dc16cf2dc64be5b6bbbe86d210e6f4a82b070cffd751605a3365cd8bce2d7e
  s/spirv-tools/spirv-tools_2025.1~rc1.orig.tar.gz
  6895160d5a842552eda6412440747cbadddd47005957bc43bb03926162686777)
declare_source(
  spirv_headers
  KhronosGroup/SPIRV-Headers/archive/refs/tags/vulkan-sdk-1.4.341.0.tar.gz
  cab0a654c4917e16367483296b44cdb1d614e3120c721beafcd37e3a8580486c
  s/spirv-headers/spirv-headers_1.6.1+1.4.309.0.orig.tar.gz
  64ea06bf123c5c063a6be01dd45adec6a30cc0862000781ca18f9104693b722c)
declare_source(
  fmt
  fmtlib/fmt/archive/12.1.0.tar.gz
  ea7de4299689e12b6dddd392f9896f08fb0777ac7168897a244a6d6085043fea
  f/fmtlib/fmtlib_11.1.1+ds1.orig.tar.xz
  7d8550c9c5fdc4d03d50b55e0697176a19d3f34a3070580fb54e282da1aca555)
declare_source(
  libdeflate
  ebiggers/libdeflate/archive/v1.23.tar.gz
  1ab18349b9fb0ce8a0ca4116bded725be7dcbfa709e19f6f983d99df1fb8b25f
  libd/libdeflate/libdeflate_1.23.orig.tar.gz
  1ab18349b9fb0ce8a0ca4116bded725be7dcbfa709e19f6f983d99df1fb8b25f)
declare_source(
  zlib
  madler/zlib/releases/download/v1.3.2/zlib-1.3.2.tar.gz
  bb329a0a2cd0274d05519d61c667c062e06990d72e125ee2dfa8de64f0119d16
  z/zlib/zlib_1.3.dfsg+really1.3.2.orig.tar.gz
  7b6903eb019983987b7112eccf90f1703f1c6c0e0cede36564bf611d19ca579d)

# Of these only headers are used, so installed ones do as well.
declare_source(
  vulkan_headers
  KhronosGroup/Vulkan-Headers/archive/refs/tags/vulkan-sdk-1.4.341.0.tar.gz
  d73bc5036b6556b741f6985ff600ca720308c5f2850e4a43ceb498bd3de069e7
  v/vulkan-loader/vulkan-loader_1.4.309.0.orig.tar.xz
  6e37284e5c8ef5f06cef273cc207f0b31cb3b63c1ea2875639e843b01da4e6d7
  FIND_PACKAGE_ARGS 1.4.309 NAMES VulkanHeaders)
declare_source(
  vulkan_memory_allocator
  GPUOpen-LibrariesAndSDKs/VulkanMemoryAllocator/archive/refs/tags/v3.3.0.tar.gz
  c4f6bbe6b5a45c2eb610ca9d231158e313086d5b1a40c9922cb42b597419b14e
  v/vulkan-memory-allocator/vulkan-memory-allocator_3.2.1+dfsg.orig.tar.gz
  5764996ef27323b5ca352584286c0c9dccc8accdae9297db3713c1c815330671
  FIND_PACKAGE_ARGS 3.2 NAMES VulkanMemoryAllocator)
declare_source(
  nlohmann_json
  nlohmann/json/archive/v3.12.0.tar.gz
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187
  n/nlohmann-json3/nlohmann-json3_3.11.3.orig.tar.gz
  0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406
  FIND_PACKAGE_ARGS 3.11.3 CONFIG)
declare_source(
  flatbuffers
  google/flatbuffers/archive/v25.12.19.tar.gz
  f81c3162b1046fe8b84b9a0dbdd383e24fdbcf88583b9cb6028f90d04d90696a
  f/flatbuffers/flatbuffers_23.5.26+dfsg.orig.tar.xz
  0d309fd2c47bbbebd450e68d1419c336d53d1b8f5ce47e1f1f7f28f452fc6f3b
  FIND_PACKAGE_ARGS 23.5.26 CONFIG)
declare_source(
  xxhash
  Cyan4973/xxHash/archive/v0.8.3.tar.gz
  aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80
  x/xxhash/xxhash_0.8.3.orig.tar.gz
  aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80
  FIND_PACKAGE_ARGS 0.8.1 NAMES xxHash)
declare_source(
  cli11
  CLIUtils/CLI11/archive/v2.7.2.tar.gz
  46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da
  c/cli11/cli11_2.4.1+ds.orig.tar.xz
  0b8fbf2398875f15f30a675c7f412123a2aaa38df2863e991de72004fd5f1292
  FIND_PACKAGE_ARGS 2.4.1 NAMES CLI11)

declare_source(
  googletest
  google/googletest/archive/refs/tags/v1.18.0.tar.gz
  6e3191c1455468b3fc35a417fb565c1c5071aee1b7e7f85e30cf48a98d37d8b5
  g/googletest/googletest_1.16.0.orig.tar.gz
  2f54382b5d13d6cd0be2afc524f1e510d37f8ba78c2d439c5bea64ef37e30d01
  FIND_PACKAGE_ARGS 1.12 NAMES GTest)
