// A fresh directory that is removed, with its contents, at the end of the scope.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

namespace harrow::tests {

class TempDir {
 public:
  TempDir() {
    std::string name = std::filesystem::temp_directory_path() / "harrow-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), name);
    path_ = name;
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // Makes or replaces a file inside the directory, and the folders that lead to it.
  void write(const std::filesystem::path& name, std::string_view text) const {
    const auto file = path_ / name.relative_path();
    std::filesystem::create_directories(file.parent_path());
    std::ofstream out;
    out.exceptions(std::ios::failbit | std::ios::badbit);
    out.open(file, std::ios::binary);
    out << text << std::flush;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace harrow::tests
